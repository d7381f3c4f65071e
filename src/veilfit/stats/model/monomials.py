"""The columns behind all of a study's models, and the products of them that are summed."""

import functools
import itertools

from veilfit.errors import StudyError
from veilfit.stats.model.design import ONE, Monomial, design_of, indicator, times
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import MAX_TERMS

JITTERED_DIGITS = 29
_DIGITS_WITHOUT_POWERS = 21


class StudyMonomials:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.designs = {model.name: design_of(spec, model) for model in spec.models}
        monomials = itertools.chain([ONE], *(design.monomials for design in self.designs.values()))
        self.basis: list[Monomial] = list(dict.fromkeys(monomials))
        self.variables = [monomial for monomial in self.basis if _is_variable(monomial)]
        """What Table 1 describes."""

        self.has_raw_squares = spec.exact or not spec.site_effects
        """Beside centred sums, raw squares would give the spread between sites, and raw products their means."""

        self._basis_pairs = [(ONE, monomial) for monomial in self.basis]
        if self.has_raw_squares:
            self._basis_pairs += [(monomial, monomial) for monomial in self.basis]
        self._table_pairs = []
        for group in indicator(spec, spec.table_by, 0) if spec.table_by else ():
            self._table_pairs.append((ONE, group))
            for variable in self.variables:
                if (grouped := times(group, variable)) is not None:
                    self._table_pairs.append((ONE, grouped))
                    if self.has_raw_squares:
                        self._table_pairs.append((variable, grouped))
        self.computed: list[Monomial] = list(dict.fromkeys(itertools.chain(self.basis, *self._table_pairs)))
        """The columns whose Gram matrix a site computes: the basis, then Table 1's products."""
        if len(self.basis) > MAX_TERMS + 1 or len(self.computed) > 3 * MAX_TERMS:
            raise StudyError(f"The study has more than {MAX_TERMS} terms in all. Drop terms or merge levels.")

        crossed = [] if spec.site_effects else list(itertools.combinations(self.basis, 2))
        pairs, place = self._basis_pairs + self._table_pairs + crossed, {m: i for i, m in enumerate(self.computed)}
        self._basis_pairs += crossed
        self.raw = {product: (place[a], place[b]) for a, b in pairs if (product := times(a, b)) is not None}
        """Where each uncentred sum lies in that matrix. Equal sums, such as x·x and 1·x², appear once."""
        centred_columns = range(1, len(self.basis) if spec.site_effects else 0)
        self.centred = list(itertools.combinations_with_replacement(centred_columns, 2))
        """The pairs of the basis that are summed after centring within each site."""

    @functools.cached_property
    def jittered_digits(self) -> int:
        """Significant ones in a site's sums: enough to tell collinear columns from nearly collinear ones."""
        has_powers = any(sum(power for atom, power in term if atom.kind != "level") > 1 for term in self.basis)
        return JITTERED_DIGITS if has_powers else _DIGITS_WITHOUT_POWERS

    def raw_without(self, withheld: frozenset[Monomial]) -> set[Monomial | None]:
        """The uncentred sums that are still needed when these columns of the basis are withheld."""
        variables = {monomial[0][0] for monomial in withheld if len(monomial) == 1}
        pairs = [pair for pair in self._basis_pairs if withheld.isdisjoint(pair)]
        pairs += [(a, b) for a, b in self._table_pairs if variables.isdisjoint(atom for atom, _ in b)]
        return {times(a, b) for a, b in pairs}


def _is_variable(monomial: Monomial) -> bool:
    return len(monomial) == 1 and monomial[0][1] == 1 and not monomial[0][0].knots
