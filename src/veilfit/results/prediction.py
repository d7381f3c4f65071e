"""Predictions for new rows, which are read as an owner's would be."""

from collections.abc import Callable

import numpy as np
import polars as pl

from veilfit import files
from veilfit.data import sources
from veilfit.data.reader import Reader
from veilfit.data.site import Site
from veilfit.errors import DataError, FitError
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model


def predict_rows(
    spec: Spec,
    model: Model,
    predict: Callable[[Values], dict[str, Floats]],
    data: sources.Data,
    site: Site | files.PathLike | None,
    times: int = 0,
) -> pl.DataFrame:
    """One row for each of the data's and each of so many times. Where a predictor is missing, so is the prediction."""
    predictors = [factor.column for factor in model.factors[1:]]
    if not predictors:
        raise FitError(f"Model {model.name!r} has no predictor. Its intercept is its prediction.")
    predictors += model.strata if times else ()
    # Decimals matter only to the packing of sums. Ranges still catch a wrong unit.
    needed = {*predictors, *spec.sources_of(predictors)}
    columns = tuple(column.model_copy(update={"decimals": None}) for column in spec.columns if column.name in needed)
    models = (model.model_copy(update={"subset": (), "times": ()}),)
    reader = Reader(Spec.model_construct(columns=columns, models=models, missing=spec.missing), Site.load(site))
    parts = []
    for name, source in sources.named_sources(data):
        for block in reader.blocks(name, source):
            if reader.problems:
                # Reading goes on, so that one run reports every problem.
                continue
            predicted = pl.DataFrame(predict(block.values))
            rows, is_complete = (np.repeat(part, times or 1) for part in (block.rows, block.complete(predictors)))
            known = predicted.with_columns(pl.when(pl.Series(is_complete)).then(pl.exclude("time")))
            parts.append(known.insert_column(0, pl.Series("row", rows)))
    reader.problems.require_none()
    if not parts:
        raise DataError("The data has no rows to predict for. Check the file.")
    return pl.concat(parts)
