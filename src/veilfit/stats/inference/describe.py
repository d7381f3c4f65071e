"""Table 1: pooled counts, means, standard deviations and correlations."""

import math
from fractions import Fraction
from typing import TypedDict

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.model.design import ONE, Combination, indicator, monomial_label, product
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import Pooled


class Description(TypedDict):
    variable: str
    level: str | None
    group: str | None
    """None for all rows."""
    n: int
    """The group's rows; for a level, those that have it."""
    mean: float
    """For a level, its share of the group."""
    sd: float
    smd: float
    """The standardised difference from the first group."""
    q1: float
    median: float
    q3: float
    missing: int | None
    """The group's rows that lack the variable. None where the group's eligible rows were not counted."""


def groups(pooled: Pooled) -> dict[str | None, Combination]:
    spec = pooled.spec
    entries: dict[str | None, Combination] = {None: {ONE: 1}}
    if spec.table_by:
        levels = spec.column[spec.table_by].levels or ()
        entries |= {level: indicator(spec, spec.table_by, k) for k, level in enumerate(levels)}
    return entries


def unknown(variable: str, group: str | None, rows: int) -> Description:
    nan = math.nan
    return Description(
        variable=variable,
        level=None,
        group=group,
        n=rows,
        mean=nan,
        sd=nan,
        smd=nan,
        q1=nan,
        median=nan,
        q3=nan,
        missing=0,
    )


def describe(pooled: Pooled) -> list[Description]:
    descriptions = []
    for variable, level, column in _variables(pooled):
        first = None
        for position, (group, members) in enumerate(groups(pooled).items()):
            rows, total = pooled.total(members), pooled.total(product(members, column))
            mean = total / rows if rows else None
            variance = _variance(pooled, members, column, is_level=level is not None)
            smd = math.nan
            if position == 1 and mean is not None and variance is not None:
                first = mean, variance
            elif first and mean is not None and variance is not None and variance + first[1]:
                smd = (mean - first[0]) / math.sqrt((variance + first[1]) / 2)
            description = unknown(variable, group, round(rows if level is None else total))
            description.update({"level": level, "mean": math.nan if mean is None else float(mean), "smd": smd})
            if variance is not None and level is None:
                description["sd"] = math.sqrt(variance)
            descriptions.append(description)
    return descriptions


def _variance(pooled: Pooled, members: Combination, column: Combination, is_level: bool) -> Fraction | None:
    rows, total = pooled.total(members), pooled.total(product(members, column))
    if is_level:
        # p(1 − p), as the usual standardised difference has it.
        return max(total / rows * (1 - total / rows), Fraction(0)) if rows else None
    if not pooled.monomials.has_raw_squares:
        freedom = pooled.rows - pooled.absorbed
        return algebra.fraction(pooled.gram([column])[0, 0]) / freedom if members == {ONE: 1} and freedom > 0 else None
    if rows <= 1:
        return None
    squares = pooled.total(product(product(members, column), column))
    return max(squares - total**2 / rows, Fraction(0)) / (rows - 1)


def correlations(pooled: Pooled) -> tuple[list[str], Floats]:
    """With site effects these are within sites."""
    gram = pooled.gram([{monomial: 1} for monomial in (ONE, *pooled.variables)])
    centred = algebra.floats(algebra.centred(gram))[1:, 1:]
    varies = centred.diagonal() > 1000 * float(pooled.relative_error) * algebra.floats(gram).diagonal()[1:]
    spreads = np.sqrt(np.where(varies, centred.diagonal(), np.nan))
    labels = [monomial_label(pooled.spec, monomial) for monomial in pooled.variables]
    return labels, centred / np.outer(spreads, spreads)


def _variables(pooled: Pooled) -> list[tuple[str, str | None, Combination]]:
    spec, entries = pooled.spec, list[tuple[str, str | None, Combination]]()
    for monomial in pooled.variables:
        atom = monomial[0][0]
        if atom.kind != "level":
            entries.append((monomial_label(spec, monomial), None, {monomial: 1}))
        elif atom.level == 1 and atom.column != spec.table_by:
            levels = spec.column[atom.column].levels or ()
            entries += [(atom.column, level, indicator(spec, atom.column, k)) for k, level in enumerate(levels)]
    return entries
