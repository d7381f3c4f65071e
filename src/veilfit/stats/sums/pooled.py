"""The pooled sums of products, from which every linear fit and Table 1 follow."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from flint import fmpq_mat, fmpz_mat

from veilfit.errors import FitError, StudyError
from veilfit.stats.model.design import ONE, Combination, Monomial, monomial_label, times
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.sums import algebra
from veilfit.stats.sums.slots import FINEST_DECIMALS, Named, SumKey, Sums


@dataclass(frozen=True)
class Product(SumKey):
    tag = "product"
    monomial: Monomial


@dataclass(frozen=True)
class Centred(SumKey):
    """The product of two columns of the basis, each less its site's mean."""

    tag = "centred"
    first: int
    second: int


@dataclass(frozen=True)
class Missing(SumKey):
    tag = "missing"
    column: str


EXCLUDED = Named("rows excluded")


def labelled(monomials: StudyMonomials, sums: Sums) -> dict[str, Fraction]:
    spec, basis = monomials.spec, monomials.basis

    def label(key: SumKey) -> str:
        match key:
            case Product(monomial):
                return f"sum of {monomial_label(spec, monomial)}" if monomial else "rows"
            case Centred(first, second):
                return f"centred sum of {monomial_label(spec, basis[first])} × {monomial_label(spec, basis[second])}"
            case Missing(column):
                return f"missing values of {column}"
            case Named(name):
                return name
        raise TypeError(key)

    return {label(key): value for key, value in sums.items()}


@dataclass(frozen=True)
class Pooled:
    monomials: StudyMonomials
    sums: Sums
    owners: int

    @property
    def spec(self) -> Spec:
        return self.monomials.spec

    @property
    def rows(self) -> int:
        return int(self.sums[Product(ONE)])

    @property
    def excluded(self) -> int:
        return int(self.sums[EXCLUDED])

    @property
    def missing(self) -> dict[str, int]:
        return {column.name: int(self.sums[Missing(column.name)]) for column in self.spec.columns}

    @property
    def absorbed(self) -> int:
        """How many site intercepts were removed by centring."""
        return self.owners if self.spec.site_effects else 0

    @cached_property
    def basis_gram(self) -> fmpq_mat:
        """Centred within sites, where the study has site effects."""
        basis = self.monomials.basis
        gram = fmpq_mat(len(basis), len(basis))
        for i, j in itertools.combinations_with_replacement(range(len(basis)), 2):
            if self.absorbed:
                gram[i, j] = gram[j, i] = algebra.rational(self.sums.get(Centred(i, j), 0))
            elif (product := times(basis[i], basis[j])) is not None:
                gram[i, j] = gram[j, i] = algebra.rational(self.sums[Product(product)])
        return gram

    def labelled(self) -> dict[str, Fraction]:
        return labelled(self.monomials, self.sums)

    def check(self) -> None:
        rounding = Fraction(self.owners, 10**FINEST_DECIMALS)
        if self.rows < self.owners or not algebra.is_positive_semidefinite(self.basis_gram, rounding):
            raise impossible_totals()

    def total(self, combination: Combination) -> Fraction:
        return sum((weight * self.sums[Product(monomial)] for monomial, weight in combination.items()), Fraction(0))

    def gram(self, columns: Sequence[Combination]) -> fmpq_mat:
        place = {monomial: i for i, monomial in enumerate(self.monomials.basis)}
        weights = fmpz_mat(len(place), len(columns))
        for j, column in enumerate(columns):
            for monomial, weight in column.items():
                if monomial not in place:
                    raise StudyError(
                        f"The owners sent no sums for {monomial_label(self.spec, monomial)}. "
                        "Use only terms of the study's models, or open a new study."
                    )
                weights[place[monomial], j] = weight
        return weights.transpose() * self.basis_gram * weights

    def basis_of(self, columns: Sequence[Combination]) -> algebra.Basis:
        gram = self.gram(columns)
        squares = [
            algebra.fraction(gram[j, j]) + (self.total(column) ** 2 / self.rows if self.absorbed else 0)
            for j, column in enumerate(columns)
        ]
        return algebra.orthonormalise(gram, squares)


def impossible_totals() -> FitError:
    return FitError(
        "The totals cannot be the sums of real rows, so there is no fit. An owner sent something other than "
        "veilfit's sums, and the protocol cannot tell which. Open a new study."
    )
