"""The sums that every study sends: the Gram matrix of its monomials, and what Table 1 adds."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import cast

from flint import fmpq_mat, fmpz_mat

from veilfit.errors import FitError, StudyError
from veilfit.stats.model.design import ONE, Combination, Monomial, design_of, indicator, monomial_label, times
from veilfit.stats.model.spec import MAX_TERMS, Spec
from veilfit.stats.sums import algebra
from veilfit.stats.sums.slots import Layout, Sums, count_slot, monomial_slot, rounding_error

EXCLUDED = "excluded"


class Moments:
    """Which sums a study asks for. Equal sums, such as x·x and 1·x², are sent once."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.designs = {model.name: design_of(spec, model) for model in spec.models}
        monomials = itertools.chain([ONE], *(design.monomials for design in self.designs.values()))
        self.basis: list[Monomial] = list(dict.fromkeys(monomials))
        self.variables = [monomial for monomial in self.basis if len(monomial) == 1 and monomial[0][1] == 1]
        """What Table 1 describes."""

        pairs = [(ONE, monomial) for monomial in self.basis] + [(each, each) for each in self.basis]
        for group in indicator(spec, spec.table_by, 0) if spec.table_by else ():
            pairs.append((ONE, group))
            for variable in self.variables:
                if (grouped := times(group, variable)) is not None:
                    pairs += [(ONE, grouped), (variable, grouped)]
        self.computed: list[Monomial] = list(dict.fromkeys(itertools.chain(self.basis, *pairs)))
        """The columns whose Gram matrix a site computes: the basis, then Table 1's products."""
        if len(self.basis) > MAX_TERMS + 1 or len(self.computed) > 3 * MAX_TERMS:
            raise StudyError(f"The study has more than {MAX_TERMS} terms in all. Drop terms or merge levels.")
        # With site effects, raw cross-products beside centred ones would give away the sites' means.
        if not spec.site_effects:
            pairs += itertools.combinations(self.basis, 2)
        place = {monomial: i for i, monomial in enumerate(self.computed)}
        self._raw = {key: (place[a], place[b]) for a, b in pairs if (key := times(a, b)) is not None}

    @cached_property
    def layout(self) -> Layout:
        spec = self.spec
        squares = {times(monomial, monomial) for monomial in self.basis}
        layout: Layout = {key: monomial_slot(spec, key, key in squares) for key in self._raw}
        for i, j in self._within_pairs:
            both = self.basis[i] + self.basis[j]
            layout["within", i, j] = monomial_slot(spec, both, is_square=i == j, is_centred=True)
        counts = [EXCLUDED, *(("missing", column.name) for column in spec.columns)]
        return layout | dict.fromkeys(counts, count_slot(spec.max_rows))

    @property
    def _within_pairs(self) -> list[tuple[int, int]]:
        size = len(self.basis) if self.spec.site_effects else 0
        return list(itertools.combinations_with_replacement(range(1, size), 2))

    def labelled(self, sums: Sums) -> dict[str, Fraction]:
        return {self._label(key): sums[key] for key in self.layout if key in sums}

    def _label(self, key: Hashable) -> str:
        match key:
            case str():
                return "rows excluded"
            case ("missing", name):
                return f"missing values of {name}"
            case ("within", int(i), int(j)):
                return f"centred sum of {' × '.join(monomial_label(self.spec, self.basis[k]) for k in (i, j))}"
        return f"sum of {monomial_label(self.spec, cast(Monomial, key))}" if key else "rows"

    def site_sums(self, gram: fmpq_mat, excluded: int, missing: Mapping[str, int]) -> Sums:
        """One site's sums, from its Gram matrix of the computed columns."""
        sums: dict[Hashable, Fraction] = {key: algebra.fraction(gram[at]) for key, at in self._raw.items()}
        within = algebra.centred(gram)
        sums |= {("within", i, j): algebra.fraction(within[i, j]) for i, j in self._within_pairs}
        sums |= {("missing", name): Fraction(count) for name, count in missing.items()}
        return sums | {EXCLUDED: Fraction(excluded)}


@dataclass(frozen=True)
class Pooled:
    """The decrypted totals of a study's moments."""

    moments: Moments
    sums: Sums
    owners: int

    @property
    def rows(self) -> int:
        return int(self.sums[ONE])

    @property
    def absorbed(self) -> int:
        """How many site intercepts were removed by centring."""
        return self.owners if self.moments.spec.site_effects else 0

    @cached_property
    def basis_gram(self) -> fmpq_mat:
        """Centred within sites, where the study has site effects."""
        basis = self.moments.basis
        gram = fmpq_mat(len(basis), len(basis))
        for i, j in itertools.combinations_with_replacement(range(len(basis)), 2):
            key = ("within", i, j) if self.absorbed else times(basis[i], basis[j])
            gram[i, j] = gram[j, i] = algebra.rational(self.sums.get(key, 0))
        return gram

    def check(self) -> None:
        is_gram = algebra.is_positive_semidefinite(self.basis_gram, rounding_error(self.owners))
        if self.rows < self.owners or not is_gram:
            raise impossible_totals()

    def total(self, combination: Combination) -> Fraction:
        return sum((weight * self.sums[monomial] for monomial, weight in combination.items()), Fraction(0))

    def gram(self, columns: Sequence[Combination]) -> fmpq_mat:
        place = {monomial: i for i, monomial in enumerate(self.moments.basis)}
        weights = fmpz_mat(len(place), len(columns))
        for j, column in enumerate(columns):
            for monomial, weight in column.items():
                if monomial not in place:
                    raise StudyError(
                        f"The owners sent no sums for {monomial_label(self.moments.spec, monomial)}. "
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
