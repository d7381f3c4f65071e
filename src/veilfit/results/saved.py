"""Fits kept in a file, to predict from later without a key or a chain."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from veilfit import files
from veilfit.protocol.formats import Count, Document
from veilfit.records import Record, Text
from veilfit.results.fit import Fit, json_ready
from veilfit.stats.inference.estimate import Estimate, Status
from veilfit.stats.model.design import design_of
from veilfit.stats.model.spec import Model, Spec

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


class SavedFits(Document):
    kind = "fit"
    max_bytes = 50_000_000

    spec: Spec
    models: tuple[_SavedModel, ...]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        for each in self.models:
            self.spec.check_model(each.model)
            size = len(design_of(self.spec, each.model).columns)
            sizes = {size, len(each.values), len(each.root), len(each.means) - 1 if each.means else size}
            if len(sizes) > 1 or len(set(map(len, each.root))) > 1:
                raise ValueError("the numbers do not match the model's terms")
        return self


def save_fits(fits: Mapping[str, Fit], path: files.PathLike) -> None:
    def fields(fit: Fit) -> Any:
        estimate = fit.estimate
        found = vars(estimate) | {"values": estimate.values.tolist(), "root": estimate.root.tolist()}
        found |= {"model": found.pop("design").model, "inflation": fit.inflation, "means": fit.means}
        return json_ready(found)

    saved = SavedFits(spec=next(iter(fits.values())).spec, models=tuple(map(fields, fits.values())))
    files.write_new(path, saved.to_json())


def load_fits(path: files.PathLike) -> dict[str, Fit]:
    def numbers(values: Mapping[str, Number]) -> dict[str, float]:
        return {key: np.nan if value is None else value for key, value in values.items()}

    saved, fits = files.load(SavedFits, path), {}
    for each in saved.models:
        estimate = Estimate(
            design_of(saved.spec, each.model),
            each.rows,
            each.df_residual,
            np.array(each.values, dtype=float),
            np.array(each.root, dtype=float),
            numbers(each.statistics),
            each.aliased,
            each.is_robust,
            each.status,
            each.unsettled,
        )
        fits[each.model.name] = Fit(saved.spec, estimate, numbers(each.inflation), each.means)
    return fits
