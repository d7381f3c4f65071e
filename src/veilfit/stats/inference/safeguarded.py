"""What the safeguards mean for a fit: wider errors for the jitter, and terms that were withheld."""

import dataclasses
import math

import numpy as np

from veilfit.stats.inference.estimate import Estimate, chi2_tail, f_tail
from veilfit.stats.inference.likelihood import no_estimate
from veilfit.stats.model.design import Combination, Design
from veilfit.stats.sums.pooled import Pooled

BOUND_IN_SPREADS = 4


def is_withheld(pooled: Pooled, design: Design) -> bool:
    """Whether its outcome was, or a part of one of its columns, which would change what the column means."""
    withheld = pooled.ruling.withheld
    mixed_columns = [column for column in design.columns if len(column) > 1]
    return any(not withheld.isdisjoint(part) for part in (design.outcome, design.offset, design.weight, *mixed_columns))


def safeguarded(pooled: Pooled, estimate: Estimate) -> Estimate:
    design = estimate.design
    if is_withheld(pooled, design):
        return dataclasses.replace(no_estimate(pooled, design, (), "withheld"), aliased=(), statistics={})
    withheld, references = [], []
    for label, column in zip(design.labels, design.columns, strict=True):
        if label in estimate.aliased and _is_withheld(pooled, column):
            withheld.append(label)
        elif label in estimate.aliased and pooled.stands_in_for_reference(column):
            references.append(label)
    aliased = tuple(label for label in estimate.aliased if label not in (*withheld, *references))
    estimate = dataclasses.replace(estimate, aliased=aliased, withheld=tuple(withheld), references=tuple(references))
    return _with_jitter(pooled, estimate) if pooled.ruling.spread else estimate


def _is_withheld(pooled: Pooled, column: Combination) -> bool:
    ruling = pooled.ruling
    if not ruling.withheld.isdisjoint(column):
        return True
    # A thin level, or a thin crossing, whose rows have all been left out.
    has_levels = any(atom.kind == "level" for monomial in column for atom, _ in monomial)
    return ruling.is_screened and bool(ruling.spread) and has_levels and pooled.is_empty(column)


def _with_jitter(pooled: Pooled, estimate: Estimate) -> Estimate:
    """Weights of spread s add s² to every variance, in proportion."""
    ruling = pooled.ruling
    spreads = []
    for column in estimate.design.columns:
        atoms = [atom for monomial in column for atom, _ in monomial]
        levels = [
            spread
            for (name, level), spread in ruling.level_spreads.items()
            for atom in atoms
            if atom.column == name and (atom.kind != "level" or level in (0, atom.level))
        ]
        spreads.append(max([ruling.spread, *levels]))
    root = estimate.root * np.sqrt(1 + np.square(spreads))[:, None]

    statistics, inflation = dict(estimate.statistics), 1 + ruling.spread**2
    df_model = int(statistics.get("df_model", 0))
    for test in ("f", "lr", "wald"):
        if df_model and not math.isnan(statistic := statistics.get(f"{test}_statistic", math.nan) / inflation):
            is_f = test == "f" or (test == "wald" and estimate.uses_t)
            tail = (
                f_tail(statistic, df_model, estimate.degrees_of_freedom(estimate.slopes))
                if is_f
                else chi2_tail(statistic, df_model)
            )
            statistics |= {f"{test}_statistic": statistic, f"{test}_p_value": tail}
    return dataclasses.replace(estimate, root=root, statistics=statistics)
