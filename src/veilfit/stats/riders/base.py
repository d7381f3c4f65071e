"""A rider is a sum that is taken at the fitted coefficients. It rides along in a model's last rounds."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.whitened import WhitenedModel
from veilfit.stats.likelihoods.base import SiteLikelihood, Step
from veilfit.stats.model.design import Design
from veilfit.stats.model.spec import Spec
from veilfit.stats.sums.slots import Layout, Slot, SumKey, Totals

_EXACT_DIGITS, _JITTERED_DIGITS = 13, 5


class Entry(NamedTuple):
    """Of a named matrix or vector."""

    name: str
    row: int
    column: int = 0
    tag: str = "entry"


@dataclass(frozen=True)
class Finish:
    """The round that carried the riders last."""

    model: WhitenedModel
    step: Step
    totals: Totals
    root: Floats
    """R with R·Rᵀ the inverse of that round's information."""
    last_step: Floats


class Rider(ABC):
    def __init__(self, spec: Spec, owners: int, design: Design) -> None:
        self.spec, self.owners, self.design = spec, owners, design

    @classmethod
    @abstractmethod
    def needed_by(cls, spec: Spec, owners: int, design: Design) -> Self | None: ...

    @property
    @abstractmethod
    def sentence(self) -> str: ...

    @abstractmethod
    def layout(self, coefficients: int, parameters: int) -> Layout: ...

    @abstractmethod
    def contribute(self, likelihood: SiteLikelihood) -> dict[SumKey, float]: ...

    @abstractmethod
    def apply(self, estimate: Estimate, finish: Finish) -> Estimate: ...

    def slot(self, largest: int, finer: int = 0) -> Slot:
        return fit_slot(self.spec, self.owners, self.design, largest, finer)


def fit_slot(spec: Spec, owners: int, design: Design, largest: int, finer: int = 0) -> Slot:
    """`largest` is for one site. The owners' roundings add up, so more owners need more decimals."""
    decimals = (_EXACT_DIGITS if spec.exact else _JITTERED_DIGITS) + len(str(owners)) + finer
    return Slot((design.model.outcome.column,), decimals, owners * largest * 10**decimals)


def triangle(name: str, size: int) -> list[Entry]:
    return [Entry(name, i, j) for i, j in itertools.combinations_with_replacement(range(size), 2)]


def rectangle(name: str, rows: int, columns: int = 1) -> list[Entry]:
    return [Entry(name, i, j) for i in range(rows) for j in range(columns)]


def triangle_sums(name: str, matrix: Floats) -> dict[SumKey, float]:
    return dict(zip(triangle(name, len(matrix)), matrix[np.triu_indices(len(matrix))].tolist(), strict=True))


def rectangle_sums(name: str, array: Floats) -> dict[SumKey, float]:
    return dict(zip(rectangle(name, *array.shape), array.ravel().tolist(), strict=True))


def symmetric(totals: Totals, name: str, size: int) -> list[list[Fraction]]:
    """An entry that the round did not carry is zero."""
    rows = [[Fraction(0)] * size for _ in range(size)]
    for entry in triangle(name, size):
        if entry in totals.layout:
            rows[entry.row][entry.column] = rows[entry.column][entry.row] = totals[entry]
    return rows


def symmetric_floats(totals: Totals, name: str, size: int) -> Floats:
    return np.array(symmetric(totals, name, size), dtype=float).reshape(size, size)


def rectangle_floats(totals: Totals, name: str, rows: int, columns: int = 1) -> Floats:
    return np.array([float(totals[key]) for key in rectangle(name, rows, columns)]).reshape(rows, columns)
