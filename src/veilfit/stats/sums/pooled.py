"""The pooled sums of products, from which every linear fit and Table 1 follow."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from flint import fmpq_mat, fmpz, fmpz_mat

from veilfit.errors import FitError, StudyError
from veilfit.stats.model.design import ONE, Atom, Combination, Monomial, indicator, monomial_label, times
from veilfit.stats.model.monomials import JITTERED_DIGITS, StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.sums import algebra
from veilfit.stats.sums.ruling import Ruling
from veilfit.stats.sums.slots import FINEST_DECIMALS, Named, SumKey, Sums


class Product(NamedTuple):
    monomial: Monomial
    tag: str = "product"


class Centred(NamedTuple):
    """The product of two columns of the basis, each less its site's mean."""

    first: int
    second: int
    tag: str = "centred"


class Missing(NamedTuple):
    column: str
    tag: str = "missing"


class Ineligible(NamedTuple):
    condition: int
    tag: str = "ineligible"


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
            case Ineligible(condition):
                return f"rows excluded by {spec.eligible[condition]}"
            case Named(name):
                return name
        raise TypeError(key)

    return {label(key): value for key, value in sums.items()}


@dataclass(frozen=True)
class Pooled:
    monomials: StudyMonomials
    sums: Sums
    owners: int
    ruling: Ruling = field(default_factory=Ruling)
    left_out: int | None = None
    """Blurred. None where no row could have been left out."""
    empty_sites: int = 0

    @property
    def spec(self) -> Spec:
        return self.monomials.spec

    @property
    def rows(self) -> int:
        return int(self.sums[Product(ONE)])

    @property
    def excluded(self) -> int:
        return max(int(self.sums[EXCLUDED]), 0)

    @property
    def ineligible(self) -> list[int]:
        """Blurred, for each condition in turn."""
        return [max(int(self.sums[Ineligible(condition)]), 0) for condition in range(len(self.spec.eligible))]

    @property
    def missing(self) -> dict[str, int]:
        return {column.name: max(int(self.sums[Missing(column.name)]), 0) for column in self.spec.columns}

    @property
    def absorbed(self) -> int:
        """How many site intercepts were removed by centring."""
        return self.owners - self.empty_sites if self.spec.site_effects else 0

    @property
    def variables(self) -> list[Monomial]:
        """What Table 1 describes."""
        return [monomial for monomial in self.monomials.variables if monomial not in self.ruling.withheld]

    @property
    def relative_error(self) -> Fraction:
        """Of a sum of products, against the product of its columns' norms."""
        return Fraction(10, 10**self.monomials.jittered_digits) if self.ruling.spread else Fraction(0)

    @cached_property
    def basis_gram(self) -> fmpq_mat:
        """Centred within sites, where the study has site effects."""
        basis = self.monomials.basis
        gram = fmpq_mat(len(basis), len(basis))
        for i, j in itertools.combinations_with_replacement(range(len(basis)), 2):
            if not self.ruling.withheld.isdisjoint([basis[i], basis[j]]):
                continue
            if self.absorbed:
                gram[i, j] = gram[j, i] = algebra.rational(self.sums.get(Centred(i, j), 0))
            elif (product := times(basis[i], basis[j])) is not None:
                gram[i, j] = gram[j, i] = algebra.rational(self.sums[Product(product)])
        return gram

    @cached_property
    def _whole_gram(self) -> tuple[fmpz_mat, fmpz]:
        numerators, denominator = self.basis_gram.numer_denom()
        return numerators, denominator

    def labelled(self) -> dict[str, Fraction]:
        return labelled(self.monomials, self.sums)

    def check(self) -> None:
        rounding = Fraction(self.owners, 10 ** (JITTERED_DIGITS if self.ruling.spread else FINEST_DECIMALS))
        is_gram = algebra.is_positive_semidefinite(self.basis_gram, rounding, self.relative_error)
        if self.rows < (1 if self.left_out is not None else self.owners) or not is_gram:
            raise impossible_totals()

    def total(self, combination: Combination) -> Fraction:
        parts = [weight * self.sums[Product(monomial)] for monomial, weight in combination.items()]
        total = sum(parts, Fraction(0))
        # A reference level with no rows is what rounding leaves of the difference of two totals.
        return total if abs(total) > 100 * self.relative_error * sum(map(abs, parts)) else Fraction(0)

    def variance(self, monomial: Monomial) -> Fraction:
        """Within sites, where raw squares were not sent. Its divisor is n."""
        gram = self.gram([{ONE: 1}, {monomial: 1}])
        if self.absorbed and self.monomials.has_raw_squares:
            return (
                self.total({times(monomial, monomial) or ONE: 1}) / self.rows
                - (self.total({monomial: 1}) / self.rows) ** 2
            )
        return algebra.fraction(algebra.centred(gram)[1, 1]) / self.rows

    def is_empty(self, column: Combination) -> bool:
        """Whether it is zero in every row."""
        return not self.total(column) and not self.basis_of([column]).kept

    def stands_in_for_reference(self, column: Combination) -> bool:
        """Whether it has the first level that has rows, of a category whose reference level the screen emptied."""
        return len(column) == 1 and any(atom in self._new_references for monomial in column for atom, _ in monomial)

    @cached_property
    def _new_references(self) -> set[Atom]:
        references = set()
        for column in self.spec.columns if self.ruling.is_screened else ():
            atoms = [Atom(column.name, "level", level) for level in range(1, len(column.levels or ()))]
            is_summed = atoms and all(((atom, 1),) in self.variables for atom in atoms)
            if is_summed and not self.total(indicator(self.spec, column.name, 0)):
                references.update([atom for atom in atoms if self.total({((atom, 1),): 1})][:1])
        return references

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
        # In integers, since the weights are mostly zeros and fractions would all be reduced.
        numerators, denominator = self._whole_gram
        return fmpq_mat(weights.transpose() * numerators * weights) / denominator

    def basis_of(self, columns: Sequence[Combination], keeps_order: bool = False) -> algebra.Basis:
        """Of columns that are collinear the last is aliased, or else the one that stands in for a reference level."""
        gram, place = self.gram(columns), {monomial: i for i, monomial in enumerate(self.monomials.basis)}
        squares = []
        for j, column in enumerate(columns):
            square = algebra.fraction(gram[j, j])
            if self.ruling.spread:
                # Rounding is relative to the parts that a column is made of.
                square += sum(algebra.fraction(self.basis_gram[place[part], place[part]]) for part in column)
            squares.append(square + (self.total(column) ** 2 / self.rows if self.absorbed else 0))
        order = sorted(range(len(columns)), key=lambda j: not keeps_order and self.stands_in_for_reference(columns[j]))
        digits = (self.monomials.jittered_digits - 3) // 2 if self.ruling.spread else 14
        return algebra.orthonormalise(gram, squares, order, digits)


def impossible_totals() -> FitError:
    return FitError(
        "The totals cannot be the sums of real rows, so there is no fit. An owner sent something other than "
        "veilfit's sums, and the protocol cannot tell which. Open a new study."
    )
