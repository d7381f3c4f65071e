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


def groups(pooled: Pooled) -> dict[str | None, Combination]:
    spec = pooled.spec
    found: dict[str | None, Combination] = {None: {ONE: 1}}
    if spec.table_by:
        levels = spec.column[spec.table_by].levels or ()
        found |= {level: indicator(spec, spec.table_by, k) for k, level in enumerate(levels)}
    return found


def describe(pooled: Pooled) -> list[Description]:
    found = []
    for variable, level, column in _variables(pooled):
        spreads: list[tuple[Fraction, Fraction] | None] = []
        for group, members in groups(pooled).items():
            rows, total = pooled.total(members), pooled.total(product(members, column))
            squares = pooled.total(product(product(members, column), column))
            spread = None
            if rows > (level is None):
                # A share's variance is p(1 − p), as the usual standardised difference has it.
                spread = total / rows, max(squares - total**2 / rows, Fraction(0)) / (rows - (level is None))
            spreads.append(spread)
            smd = math.nan
            if len(spreads) > 2 and spread and (first := spreads[1]) and spread[1] + first[1]:
                smd = (spread[0] - first[0]) / math.sqrt((spread[1] + first[1]) / 2)
            found.append(
                Description(
                    variable=variable,
                    level=level,
                    group=group,
                    n=int(rows if level is None else total),
                    mean=float(total / rows) if rows else math.nan,
                    sd=math.sqrt(spread[1]) if spread and level is None else math.nan,
                    smd=smd,
                )
            )
    return found


def correlations(pooled: Pooled) -> tuple[list[str], Floats]:
    """With site effects these are within sites."""
    monomials = pooled.monomials
    gram = algebra.floats(algebra.centred(pooled.gram([{each: 1} for each in (ONE, *monomials.variables)])))[1:, 1:]
    spreads = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.nan))
    return [monomial_label(monomials.spec, each) for each in monomials.variables], gram / np.outer(spreads, spreads)


def _variables(pooled: Pooled) -> list[tuple[str, str | None, Combination]]:
    spec, found = pooled.spec, list[tuple[str, str | None, Combination]]()
    for monomial in pooled.monomials.variables:
        atom = monomial[0][0]
        if atom.kind != "level":
            found.append((monomial_label(spec, monomial), None, {monomial: 1}))
        elif atom.level == 1 and atom.column != spec.table_by:
            levels = spec.column[atom.column].levels or ()
            found += [(atom.column, level, indicator(spec, atom.column, k)) for k, level in enumerate(levels)]
    return found
