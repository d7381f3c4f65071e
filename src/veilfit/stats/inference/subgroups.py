"""The effect of one column within each level of a category that it interacts with."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.contrasts import joint_test
from veilfit.stats.inference.estimate import Estimate, JointTest
from veilfit.stats.model.design import Atom, Design, Monomial, times
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Factor, term_label


@dataclass(frozen=True)
class Interaction:
    exposure: Factor
    modifier: str
    weights: dict[tuple[str | None, str], Floats]
    """By the exposure's level, if it has any, and the subgroup. Empty where the effect is a curve."""
    test: JointTest
    held: list[str]
    """Other columns that the exposure interacts with. The effects are at their reference level, or at zero."""


def interactions(spec: Spec, estimate: Estimate) -> Iterator[Interaction]:
    """Of two categories, the first in the term is the exposure."""
    seen = set()
    for term in estimate.design.model.terms:
        if len(term) != 2 or term[0].column == term[1].column:
            continue
        exposure, modifier = term if spec.column[term[1].column].levels else term[::-1]
        if spec.column[modifier.column].levels and (exposure.column, modifier.column) not in seen:
            seen.add((exposure.column, modifier.column))
            yield _interaction(spec, estimate, term_label(term), exposure, modifier.column)


def functions_of(design: Design, column: str) -> list[Monomial]:
    """The forms in which a column enters: its levels, its powers, or the parts of its spline."""
    monomials = (monomial for combination in design.columns for monomial in combination)
    own_parts = (tuple(part for part in monomial if part[0].column == column) for monomial in monomials)
    return sorted(set(filter(None, own_parts)))


def stand_in_level(estimate: Estimate, column: str) -> int:
    """The position of the reference level, which is the first unless that has no rows."""
    for label, combination in zip(estimate.design.labels, estimate.design.columns, strict=True):
        for monomial in combination if label in estimate.references else ():
            if len(monomial) == 1 and monomial[0][0].column == column:
                return monomial[0][0].level
    return 0


def _interaction(spec: Spec, estimate: Estimate, name: str, exposure: Factor, modifier: str) -> Interaction:
    design, levels = estimate.design, spec.column[exposure.column].levels
    subgroups = list(enumerate(spec.column[modifier].levels or ()))[stand_in_level(estimate, modifier) :]
    functions = functions_of(design, exposure.column)
    if levels:
        functions = [part for part in functions if part[0][0].level > stand_in_level(estimate, exposure.column)]

    def slope(function: Monomial, subgroup: int) -> Floats:
        within = times(function, ((Atom(modifier, "level", subgroup), 1),)) or function
        return np.array([column.get(function, 0) + column.get(within, 0) for column in design.columns], float)

    differences = [
        slope(function, position) - slope(function, subgroups[0][0])
        for function in functions
        for position, _ in subgroups[1:]
    ]
    weights = {
        (levels[function[0][0].level] if levels else None, subgroup): slope(function, position)
        for function in (functions if levels or len(functions) == 1 else ())
        for position, subgroup in subgroups
    }
    crossed = [{factor.column for factor in term} for term in design.model.terms]
    held = {column for columns in crossed if exposure.column in columns for column in columns}
    test = joint_test(estimate, name, np.reshape(differences, (-1, len(design.columns))))
    return Interaction(exposure, modifier, weights, test, sorted(held - {exposure.column, modifier}))
