"""Predictions for new rows, which are read as an owner's would be."""

import polars as pl

from veilfit import files
from veilfit.data import sources
from veilfit.data.reader import Reader
from veilfit.data.site import Site
from veilfit.errors import DataError, FitError
from veilfit.results.fit import Fit


def predictions(fit: Fit, data: sources.Data, alpha: float, site: Site | files.PathLike | None) -> pl.DataFrame:
    """One row for each of the data's. Where a predictor is missing, so is the prediction."""
    model = fit.estimate.design.model
    names = [factor.column for factor in model.factors[1:]]
    if not names:
        raise FitError(f"Model {fit.name!r} has no predictor. Its intercept is its prediction.")
    # Decimals matter only to the packing of sums. Ranges still catch a wrong unit.
    columns = tuple(column.model_copy(update={"decimals": None}) for column in fit.spec.columns)
    reader, parts = (
        Reader(fit.spec.model_copy(update={"columns": columns}), Site.load(site), [model], names),
        [],
    )
    for block in (block for source in sources.named_sources(data) for block in reader.blocks(*source)):
        if not reader.problems:
            found = pl.DataFrame(fit.predict_values(block.values, alpha))
            known = found.select(pl.when(pl.Series(block.complete)).then(pl.all()))
            parts.append(known.insert_column(0, pl.Series("row", block.rows)))
    reader.problems.require_none()
    if not parts:
        raise DataError("The data has no rows to predict for. Check the file.")
    return pl.concat(parts)
