"""Fits kept in a file, to predict from later without a key or a chain."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from veilfit import files
from veilfit.protocol.formats import Count, Document
from veilfit.records import Record, Text
from veilfit.results.conversions import json_ready
from veilfit.results.fit import Fit
from veilfit.stats.inference.estimate import Estimate, Status
from veilfit.stats.model.design import design_of
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model

Number = float | None
"""None stands for NaN."""


class _SavedModel(Record):
    model: Model
    rows: Count
    df_residual: int
    values: tuple[Number, ...]
    root: tuple[tuple[Number, ...], ...]
    statistics: dict[Text, int | Number]
    aliased: tuple[str, ...]
    is_robust: bool
    status: Status
    unsettled: tuple[str, ...]
    inflation: dict[str, Number]
    means: tuple[float, ...]
    withheld: tuple[str, ...] = ()
    references: tuple[str, ...] = ()


class SavedFits(Document):
    kind = "fit"
    max_bytes = 50_000_000

    spec: Spec
    models: tuple[_SavedModel, ...]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        for saved in self.models:
            self.spec.check_model(saved.model)
            size = len(design_of(self.spec, saved.model).columns)
            has_each_term = len(saved.values) == len(saved.root) == size
            has_each_mean = not saved.means or len(saved.means) == size + 1
            is_rectangular = len({len(row) for row in saved.root}) <= 1
            if not (has_each_term and has_each_mean and is_rectangular):
                raise ValueError("the numbers do not match the model's terms")
        return self


def save_fits(fits: Mapping[str, Fit], path: files.PathLike) -> None:
    def fields(fit: Fit) -> Any:
        estimate = fit.estimate
        record = vars(estimate) | {"values": estimate.values.tolist(), "root": estimate.root.tolist()}
        record |= {"model": record.pop("design").model, "inflation": fit.inflation, "means": fit.means}
        return json_ready({key: record[key] for key in _SavedModel.model_fields})

    saved = SavedFits(spec=next(iter(fits.values())).spec, models=tuple(map(fields, fits.values())))
    files.write_new(path, saved.to_json())


def load_fits(path: files.PathLike) -> dict[str, Fit]:
    def numbers(values: Mapping[str, Number]) -> dict[str, float]:
        return {key: np.nan if value is None else value for key, value in values.items()}

    saved, fits = files.load(SavedFits, path), {}
    for stored in saved.models:
        estimate = Estimate(
            design_of(saved.spec, stored.model),
            stored.rows,
            stored.df_residual,
            np.array(stored.values, dtype=float),
            np.array(stored.root, dtype=float),
            numbers(stored.statistics),
            stored.aliased,
            stored.is_robust,
            stored.status,
            stored.unsettled,
            stored.withheld,
            stored.references,
        )
        fits[stored.model.name] = Fit(saved.spec, estimate, numbers(stored.inflation), stored.means)
    return fits
