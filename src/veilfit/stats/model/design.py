"""Turns terms into design columns, each a combination of monomials in the data's columns.

Monomials never mention a category's reference level, whose indicator is one minus the others.
So all of a study's models, however they are coded, can be fitted from one Gram matrix.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from veilfit.errors import StudyError
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import MAX_TERMS, Factor, Model, Term, term_label
from veilfit.stats.model.tokens import quoted_name


class Atom(NamedTuple):
    """A column as it is, its log or root, the indicator of one of its levels, or a bend of a spline."""

    column: str
    kind: str = "number"
    level: int = 0
    knots: tuple[float, ...] = ()


Monomial = tuple[tuple[Atom, int], ...]
Combination = dict[Monomial, int]
ONE: Monomial = ()


def times(a: Monomial, b: Monomial) -> Monomial | None:
    """The product, or None where it is zero in every row: two levels of one category."""
    powers = dict(a)
    for atom, power in b:
        powers[atom] = 1 if atom.kind == "level" else powers.get(atom, 0) + power
    categories = [atom.column for atom in powers if atom.kind == "level"]
    return tuple(sorted(powers.items())) if len(set(categories)) == len(categories) else None


def product(a: Combination, b: Combination) -> Combination:
    result: Counter[Monomial] = Counter()
    for (left, u), (right, v) in itertools.product(a.items(), b.items()):
        if (monomial := times(left, right)) is not None:
            result[monomial] += u * v
    return {monomial: weight for monomial, weight in result.items() if weight}


def indicator(spec: Spec, column: str, level: int) -> Combination:
    if level:
        return {((Atom(column, "level", level), 1),): 1}
    others = range(1, len(spec.column[column].levels or ()))
    return {ONE: 1} | {((Atom(column, "level", other), 1),): -1 for other in others}


def monomial_label(spec: Spec, monomial: Monomial) -> str:
    def label(atom: Atom, power: int) -> str:
        if levels := spec.column[atom.column].levels:
            return f"{atom.column}[{levels[atom.level]}]"
        if atom.kind in ("number", "spline"):
            is_arithmetic = spec.column[atom.column].derive == atom.column
            base = (f"I({atom.column})" if is_arithmetic else atom.column) + "'" * atom.level
        else:
            base = f"{atom.kind}({atom.column})"
        return base if power == 1 else f"{base}^{power}"

    return ":".join(itertools.starmap(label, monomial)) or "rows"


@dataclass(frozen=True)
class Design:
    """A model's columns. With site effects there is no intercept: each site has its own."""

    model: Model
    labels: tuple[str, ...]
    terms: tuple[str, ...]
    """The formula's term that each column belongs to."""
    columns: tuple[Combination, ...]
    outcome: Combination
    offset: Combination
    weight: Combination = field(default_factory=lambda: {ONE: 1})
    grouping_sizes: tuple[int, ...] = ()
    has_two_levels: bool = False

    def with_constant(self, site_effects: bool) -> tuple[Combination, ...]:
        """The columns, after a constant if thresholds or hazards stand in for the intercept."""
        is_absorbed = self.model.distribution.absorbs_intercept and not site_effects
        return ({ONE: 1}, *self.columns) if is_absorbed else self.columns

    @property
    def monomials(self) -> list[Monomial]:
        return list(
            dict.fromkeys(itertools.chain(*self.columns, self.outcome, self.offset, self.weight.keys() - {ONE}))
        )

    @property
    def response(self) -> Combination:
        """What a linear model explains: the outcome less the offset."""
        return self.outcome | {monomial: -weight for monomial, weight in self.offset.items()}


def design_of(spec: Spec, model: Model) -> Design:
    """Codes categories as R does: by contrasts where the term without them is already in the model."""
    labels, terms, columns = [], [], []
    if model.has_intercept and not spec.site_effects:
        labels, terms, columns = ["Intercept"], ["Intercept"], [{ONE: 1}]
    has_constant = model.intercept or spec.site_effects
    for position, term in enumerate(model.terms):
        if math.prod(len(spec.column[factor.column].levels or "1") for factor in term) > 2 * MAX_TERMS:
            raise _too_wide(model)
        choices = []
        for factor in term:
            rest = set(term) - {factor}
            covered = any(rest <= set(each) for each in model.terms[:position]) if rest else has_constant
            choices.append(_codings(spec, factor, contrasts=covered))
        has_constant |= _is_category(spec, term)
        # The first factor varies fastest, as in R.
        for choice in itertools.product(*reversed(choices)):
            column = {ONE: 1}
            for _, part in choice:
                column = product(column, part)
            labels.append(":".join(label for label, _ in reversed(choice)))
            terms.append(term_label(term))
            columns.append(column)
        if len(columns) > MAX_TERMS:
            raise _too_wide(model)
    if len(set(labels)) < len(labels):
        raise StudyError(f"Two terms of model {model.name!r} have the same name. Rename a column.")
    offset = {monomial: 1 for factor in model.offsets for monomial in _codings(spec, factor, True)[0][1]}
    outcome = _codings(spec, model.outcome, contrasts=True)[0][1]
    outcome_column = spec.column[model.outcome.column]
    if model.distribution.has_thresholds:
        outcome = {
            ((Atom(outcome_column.name, "level", at), 1),): at for at in range(1, len(outcome_column.levels or ()))
        }
    return Design(
        model,
        tuple(labels),
        tuple(terms),
        tuple(columns),
        outcome,
        offset,
        {((Atom(model.weights), 1),) if model.weights else ONE: 1},
        tuple(len(spec.column[name].levels or ()) for name in model.groupings),
        len(outcome_column.levels or ()) == 2 or outcome_column.range == (0, 1),
    )


def _is_category(spec: Spec, term: Term) -> bool:
    return len(term) == 1 and spec.column[term[0].column].levels is not None


def _too_wide(model: Model) -> StudyError:
    return StudyError(f"Model {model.name!r} has more than {MAX_TERMS} coefficients. Drop terms or merge levels.")


def _codings(spec: Spec, factor: Factor, contrasts: bool) -> list[tuple[str, Combination]]:
    levels = spec.column[factor.column].levels
    if factor.knots:
        bends = [Atom(factor.column, "spline", bend, factor.knots) for bend in range(1, len(factor.knots) - 1)]
        name = quoted_name(factor.column)
        return [(name + "'" * atom.level, {((atom, 1),): 1}) for atom in (Atom(factor.column), *bends)]
    if not levels:
        return [(factor.label, {((Atom(factor.column, factor.transform or "number"), factor.power),): 1})]
    mark = "T." if contrasts else ""
    return [
        (f"{factor.label}[{mark}{levels[level]}]", indicator(spec, factor.column, level))
        for level in range(contrasts, len(levels))
    ]


def atom_values(atom: Atom, values: Values) -> Floats:
    column = values[atom.column]
    match atom.kind:
        case "level":
            return np.asarray(column == atom.level, np.float64)
        case "log":
            return np.log(column)
        case "sqrt":
            return np.sqrt(column)
        case "spline":
            return _bend(column, atom.knots[atom.level - 1], atom.knots)
    return column


def _bend(column: Floats, knot: float, knots: tuple[float, ...]) -> Floats:
    """A column of Harrell's restricted cubic spline, scaled as in R's `rms`."""
    last, second_last = knots[-1], knots[-2]

    def cube_beyond(start: float) -> Floats:
        excess = np.maximum(column - start, 0)
        return np.asarray(excess * excess * excess)

    tail = cube_beyond(second_last) * (last - knot) - cube_beyond(last) * (second_last - knot)
    return np.asarray((cube_beyond(knot) - tail / (last - second_last)) / (last - knots[0]) ** 2)


def evaluate(combinations: Iterable[Combination], values: Values) -> Floats:
    """The combinations in float64, one to a row of the result."""
    combinations = list(combinations)
    result = np.empty((len(combinations), len(next(iter(values.values())))))
    for target, combination in zip(result, combinations, strict=True):
        addends = []
        for monomial, weight in combination.items():
            parts = [atom_values(atom, values) for atom, power in monomial for _ in range(power)]
            addends.append(parts[0] if len(parts) == weight == 1 else math.prod(parts, start=weight))
        target[:] = addends[0] if len(addends) == 1 else sum(addends)
    return result
