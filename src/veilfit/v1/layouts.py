"""The order and the size of format 1's slots."""

import itertools
import math
from fractions import Fraction
from typing import NamedTuple

from veilfit.stats.model.design import Design, Monomial
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.sums.pooled import EXCLUDED, Centred, Missing, Product
from veilfit.stats.sums.slots import Layout, Slot

SCALED_DECIMALS = 36
_SCALED_BOUNDS = {"binomial": 10**9, "poisson": 10**34}
_SCALARS = {"gaussian": (), "binomial": ("deviance", "brier", "concordant", "pairs"), "poisson": ("deviance",)}

Entry = str | tuple[int, int] | tuple[str, int]
"""A scalar's name, a pair of columns, or "score" and a column."""


class ModelSum(NamedTuple):
    model: int
    entry: Entry
    tag: str = "model"


class Cell(NamedTuple):
    columns: tuple[str, ...]
    position: int
    tag: str = "cell"


def screen_layout(spec: Spec) -> Layout:
    binary = {model.outcome.column for model in spec.models if model.family == "binomial"}
    sizes = {}
    for column in spec.columns:
        has_two_values = column.range and column.decimals == 0 and column.range[1] - column.range[0] == 1
        if column.levels or column.name in binary or has_two_values:
            sizes[column.name] = len(column.levels) if column.levels else 2
    names = sorted(sizes)
    crossings = [{factor.column for factor in term} for model in spec.models for term in model.terms]
    crossings += [{spec.table_by, name} for name in names if spec.table_by]
    groups: list[tuple[str, ...]] = [(name,) for name in names]
    groups += [tuple(sorted(crossing.intersection(names))) for crossing in crossings]
    groups += itertools.combinations(names, 2)
    counts = {group: math.prod(sizes[name] for name in group) for group in groups if group}
    if sum(counts.values()) > 30_000:
        raise ValueError("the screen is larger than format 1 allowed")
    return {Cell(group, k): _slot(0, spec.max_rows) for group, count in counts.items() for k in range(count)}


def moments_layout(monomials: StudyMonomials) -> Layout:
    spec, basis = monomials.spec, monomials.basis
    layout: Layout = {Product(product): _product_slot(spec, product, 0) for product in monomials.raw}
    layout |= {Centred(i, j): _product_slot(spec, basis[i] + basis[j], 60) for i, j in monomials.centred}
    return layout | dict.fromkeys([EXCLUDED, *map(Missing, spec.column)], _slot(0, spec.max_rows))


def model_layout(index: int, design: Design, is_start: bool = False) -> Layout:
    family, columns = design.model.family, range(len(design.columns))
    slot = _slot(60, 10**100)
    if not is_start and family != "gaussian":
        slot = _slot(SCALED_DECIMALS, _SCALED_BOUNDS[family] * 10**SCALED_DECIMALS)
    layout: Layout = {ModelSum(index, (i, j)): slot for i, j in itertools.combinations_with_replacement(columns, 2)}
    if family != "gaussian":
        layout |= {ModelSum(index, ("score", j)): slot for j in columns}
    scalars = ("saturated",) if is_start else _SCALARS[family]
    return layout | {ModelSum(index, name): _slot(20, 10**60) for name in scalars}


def _product_slot(spec: Spec, monomial: Monomial, decimals: int) -> Slot:
    sizes: list[Fraction | int] = []
    for atom, power in monomial:
        column = spec.column[atom.column]
        size = max(abs(Fraction(repr(end))) for end in column.range) if column.range else 0
        root = size and math.isqrt(math.ceil(size)) + 1
        sizes.append({"level": 1, "log": 750, "sqrt": root, "number": size}[atom.kind] ** power)
        if atom.kind != "level":
            decimals += power * (column.decimals if atom.kind == "number" and column.decimals is not None else 60)
    decimals = min(decimals, 60)
    return _slot(decimals, math.ceil((spec.max_rows * math.prod(sizes) or 10**40) * 10**decimals))


def _slot(decimals: int, limit: int) -> Slot:
    """Format 1 gave each slot whole bits, and one more for the sign."""
    half = 1 << limit.bit_length()
    return Slot((), decimals, half - 1, depth=half)
