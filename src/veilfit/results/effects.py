"""The estimates that papers quote, as tidy rows: by stated steps, beside crude ones, in subgroups, and contrasts."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from veilfit.errors import FitError, listing
from veilfit.stats.arrays import Floats
from veilfit.stats.inference.contrasts import combined, contrast_weights
from veilfit.stats.inference.subgroups import functions_of, interactions, stand_in_level
from veilfit.stats.model.terms import Factor, Term, term_label

if TYPE_CHECKING:
    from veilfit.results.fit import Fit

Row = dict[str, Any]
Levels = tuple[str | None, ...]
"""One for each factor of a term. None for a number."""


def effect_rows(fit: "Fit", alpha: float = 0.05) -> list[Row]:
    """Each slope for its `step`, with reference levels. A spline's parts mean nothing alone, and are left out."""
    rows = [row for term in fit.estimate.design.model.terms for row in _term_rows(fit, term, alpha)]
    crude = {row["term"]: row for alone in fit.crude.values() for row in effect_rows(alone, alpha)}
    for row in rows:
        if alone := crude.get(row["term"]):
            row |= {f"crude_{key}": alone[key] for key in alone if key not in ("term", "variable", "levels", "step")}
    return rows


def subgroup_tables(fit: "Fit", alpha: float = 0.05) -> list[Row]:
    """One record for each interaction with a category: its test, and the effect in each subgroup."""
    records = []
    for interaction in interactions(fit.spec, fit.estimate) if fit.converged else ():
        step = step_of(fit, interaction.exposure)
        effects = [
            {"level": level, "subgroup": subgroup} | _estimated(fit, step * weights, alpha)
            for (level, subgroup), weights in interaction.weights.items()
        ]
        exposure = interaction.exposure.column
        levels = fit.spec.column[exposure].levels
        record = {"exposure": exposure, "by": interaction.modifier, "step": step, "held": interaction.held}
        record["reference"] = levels[stand_in_level(fit.estimate, exposure)] if levels else None
        records.append({**interaction.test, **record, "effects": effects})
    return records


def subgroup_rows(fit: "Fit", alpha: float) -> list[Row]:
    return [
        {key: table[key] for key in ("exposure", "by", "step")} | effect | {"interaction_p_value": table["p_value"]}
        for table in subgroup_tables(fit, alpha)
        for effect in table["effects"]
    ]


def with_contrast(fits: Iterable["Fit"], contrast: str | Mapping[str, float], label: str | None) -> list["Fit"]:
    """Those of the fits that have its terms, with the contrast added. Text may start with `LABEL =`."""
    if isinstance(contrast, str) and (labelled := re.fullmatch(r"([^=\[`]*\w[^=\[`]*)=(.*)", contrast)):
        label, contrast = label or labelled[1].strip(), labelled[2].strip()
    extended, faults = [], []
    for fit in fits:
        try:
            row = contrast_row(fit, contrast, label, 0.05)
            extended.append(dataclasses.replace(fit, contrasts=(*fit.contrasts, row)))
        except FitError as error:
            faults.append(f"  {fit.name}: {error}")
    if not extended:
        raise FitError("\n".join(["No model gives this contrast.", *faults]))
    return extended


def contrast_row(fit: "Fit", contrast: str | Mapping[str, float], label: str | None, alpha: float) -> Row:
    if not fit.converged:
        raise FitError(f"Model {fit.name!r} gives no contrast. {fit.failure}")
    labels = fit.estimate.design.labels
    weights = contrast_weights(contrast, labels)
    by_term = {term: weight for term, weight in zip(labels, weights.tolist(), strict=True) if weight}
    if unknown := [term for term in by_term if term in (*fit.aliased, *fit.estimate.withheld)]:
        raise FitError(f"Model {fit.name!r} has no estimate of {listing(unknown)}. Leave that out of the contrast.")
    text = contrast if isinstance(contrast, str) else " ".join(f"{by_term[term]:+g} {term}" for term in by_term)
    return {"contrast": label or text, "weights": by_term} | _estimated(fit, weights, alpha)


def step_of(fit: "Fit", factor: Factor) -> float:
    """One, unless the column has a `step` and enters as a straight line."""
    step = fit.spec.column[factor.column].step
    return step if step and factor.is_plain and len(functions_of(fit.estimate.design, factor.column)) == 1 else 1


def _estimated(fit: "Fit", weights: Floats, alpha: float) -> Row:
    (row,) = dataclasses.replace(fit, estimate=combined(fit.estimate, weights[None, :])).rows(alpha)
    return {key: value for key, value in row.items() if key != "term"}


def _term_rows(fit: "Fit", term: Term, alpha: float) -> Iterator[Row]:
    estimate, labels = fit.estimate, fit.estimate.design.labels
    if not fit.converged or any(factor.knots for factor in term):
        return
    step = math.prod(step_of(fit, factor) for factor in term)
    shared = {"variable": term_label(term), "step": step}
    levels_by_label = dict(_codings(fit, term))
    own_labels = [label for label in labels if label in levels_by_label]
    levels = fit.spec.column[term[0].column].levels
    if len(term) == 1 and levels and len(own_labels) < len(levels):
        status = "withheld" if stand_in_level(estimate, term[0].column) else "reference"
        yield {"term": f"{term[0].label}[{levels[0]}]", **shared, "levels": [levels[0]], "status": status}
    statuses = dict.fromkeys(estimate.aliased, "aliased") | dict.fromkeys(estimate.withheld, "withheld")
    statuses |= dict.fromkeys(estimate.references, "reference")
    for label in own_labels:
        status = statuses.get(label, "estimated")
        row = {"term": label, **shared, "levels": list(levels_by_label[label]), "status": status}
        weights = step * np.array([other == label for other in labels], float)
        yield row | _estimated(fit, weights, alpha) if status == "estimated" else row


def _codings(fit: "Fit", term: Term) -> Iterator[tuple[str, Levels]]:
    """Every name that a coefficient of this term could have."""

    def names(factor: Factor) -> Sequence[tuple[str, str | None]]:
        if levels := fit.spec.column[factor.column].levels:
            return [(f"{factor.label}[{mark}{level}]", level) for mark in ("", "T.") for level in levels]
        return [(factor.label, None)]

    for parts in itertools.product(*map(names, term)):
        yield ":".join(name for name, _ in parts), tuple(level for _, level in parts)
