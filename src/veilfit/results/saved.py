"""Fits kept in a file, to predict from later without a key or a chain."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from veilfit import files
from veilfit.protocol.formats import Count, Document
from veilfit.records import Record, Text
from veilfit.results.conversions import json_ready
from veilfit.results.fit import Fit
from veilfit.stats.inference.estimate import (
    Baseline,
    Estimate,
    JointTest,
    RandomEffect,
    SiteVariation,
    Status,
    Threshold,
)
from veilfit.stats.model.design import Design, design_of
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model, Rising

Number = float | None
"""None stands for NaN."""


Matrix = tuple[tuple[Number, ...], ...]


class _SavedBaseline(Record):
    breaks: tuple[Rising, ...]
    stratum_of: tuple[Count, ...]
    log_hazards: tuple[Number, ...]
    joint_root: Matrix

    def matches(self, design: Design) -> bool:
        pieces = sum(len(breaks) + 1 for breaks in self.breaks)
        return (
            len(self.stratum_of) == math.prod(design.grouping_sizes)
            and max(self.stratum_of) < len(self.breaks)
            and len(self.log_hazards) == pieces
            and len(self.joint_root) == len(design.columns) + pieces
            and len({len(row) for row in self.joint_root}) == 1
        )

    def restored(self) -> Baseline:
        return Baseline(
            self.breaks, self.stratum_of, np.array(self.log_hazards, float), np.array(self.joint_root, float)
        )


class _SavedModel(Record):
    model: Model
    rows: Count
    df_residual: int
    values: tuple[Number, ...]
    root: Matrix
    statistics: dict[Text, int | Number]
    aliased: tuple[str, ...]
    is_robust: bool
    status: Status
    unsettled: tuple[str, ...]
    inflation: dict[str, Number]
    means: tuple[float, ...]
    withheld: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    thresholds: tuple[tuple[str, str, Number, Number], ...] = ()
    baseline: _SavedBaseline | None = None
    proportionality: tuple[tuple[str, Count, Number, Number], ...] = ()
    heterogeneity: tuple[tuple[str, Count, Number, Number, Number, Number], ...] = ()
    random_effect: tuple[str, Count, Number, Number, Number, Number, bool] | None = None
    clusters: Count | None = None
    df: tuple[Number, ...] | None = None

    def matches(self, spec: Spec) -> bool:
        design = design_of(spec, self.model)
        size, is_whole = len(design.columns), self.status == "converged" and not spec.site_effects
        return (
            len(self.values) == len(self.root) == size
            and len(self.means) in (0, size + 1)
            and len({len(row) for row in self.root}) <= 1
            and (self.df is None or len(self.df) == size)
            and bool(self.thresholds) == (is_whole and self.model.distribution.has_thresholds)
            and bool(self.baseline) == (is_whole and self.model.distribution.has_times)
            and (not self.baseline or self.baseline.matches(design))
        )


class SavedFits(Document):
    kind = "fit"
    max_bytes = 50_000_000

    spec: Spec
    models: tuple[_SavedModel, ...]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        for saved in self.models:
            self.spec.check_model(saved.model)
            if not saved.matches(self.spec):
                raise ValueError("the numbers do not match the model's terms")
        return self


def save_fits(fits: Mapping[str, Fit], path: files.PathLike) -> None:
    def fields(fit: Fit) -> Any:
        estimate = fit.estimate
        record = vars(estimate) | {"values": estimate.values.tolist(), "root": estimate.root.tolist()}
        record |= {"model": record.pop("design").model, "inflation": fit.inflation, "means": fit.means}
        record["proportionality"] = [list(test.values()) for test in estimate.proportionality]
        record["df"] = None if estimate.df is None else estimate.df.tolist()
        if baseline := estimate.baseline:
            arrays = {"log_hazards": baseline.log_hazards.tolist(), "joint_root": baseline.joint_root.tolist()}
            record["baseline"] = vars(baseline) | arrays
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
            thresholds=tuple(Threshold(*_with_nan(row)) for row in stored.thresholds),
            baseline=stored.baseline.restored() if stored.baseline else None,
            proportionality=tuple(
                JointTest(term=term, df=df, statistic=statistic, p_value=p_value)
                for term, df, statistic, p_value in map(_with_nan, stored.proportionality)
            ),
            heterogeneity=tuple(SiteVariation(*_with_nan(row)) for row in stored.heterogeneity),
            random_effect=RandomEffect(*_with_nan(stored.random_effect)) if stored.random_effect else None,
            clusters=stored.clusters,
            df=None if stored.df is None else np.array(stored.df, dtype=float),
        )
        fits[stored.model.name] = Fit(saved.spec, estimate, numbers(stored.inflation), stored.means)
    return fits


def _with_nan(row: Iterable[object]) -> list[Any]:
    return [math.nan if cell is None else cell for cell in row]
