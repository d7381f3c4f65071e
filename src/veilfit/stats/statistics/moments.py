"""The sums that every study sends: the Gram matrix of its monomials, and what Table 1 adds."""

from fractions import Fraction
from functools import cached_property
from typing import Self

from veilfit.stats.model.design import Monomial, times
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.site import SiteMoments, SiteRows
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import EXCLUDED, Centred, Missing, Pooled, Product
from veilfit.stats.sums.slots import Layout, SumKey, Sums, Totals, count_slot, monomial_slot


class Moments(Statistic[Pooled | None, bool]):
    id = "moments/2"
    stage = "moments"
    needs_rows = False

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        return [cls(spec, owners)]

    @cached_property
    def monomials(self) -> StudyMonomials:
        return StudyMonomials(self.spec)

    @property
    def sentence(self) -> str:
        centring = " Products are centred within each site." if self.spec.site_effects else ""
        return (
            "Counts of rows and of missing values, and the sums of the terms and of their products. These give any "
            f"linear model on the study's terms, and summary tables.{centring}"
        )

    @cached_property
    def layout(self) -> Layout:
        spec, basis = self.spec, self.monomials.basis
        squares = {times(monomial, monomial) for monomial in basis}
        layout: Layout = {
            Product(product): monomial_slot(spec, product, product in squares) for product in self.monomials.raw
        }
        for i, j in self.monomials.centred:
            layout[Centred(i, j)] = monomial_slot(spec, basis[i] + basis[j], is_square=i == j, is_centred=True)
        counts = [EXCLUDED, *(Missing(column.name) for column in spec.columns)]
        return layout | dict.fromkeys(counts, count_slot(spec.max_rows))

    @property
    def singles_out(self) -> list[Monomial]:
        basis = self.monomials.basis
        centred = (times(basis[i], basis[j]) for i, j in self.monomials.centred)
        return [*self.monomials.raw, *filter(None, centred)]

    def start(self, earlier: Results) -> None:
        return None

    def request(self, state: Pooled | None) -> bool | None:
        return None if state else True

    def contribute(self, request: bool, site: SiteRows) -> Sums:
        return self.sums_of(site.moments())

    def sums_of(self, site: SiteMoments) -> Sums:
        raw, centred = self.monomials.raw, algebra.centred(site.gram)
        sums: dict[SumKey, Fraction] = {Product(key): algebra.fraction(site.gram[at]) for key, at in raw.items()}
        sums |= {Centred(i, j): algebra.fraction(centred[i, j]) for i, j in self.monomials.centred}
        sums[EXCLUDED] = Fraction(site.excluded)
        return sums | {Missing(name): Fraction(site.missing.get(name, 0)) for name in self.spec.column}

    def update(self, state: Pooled | None, totals: Totals) -> Pooled:
        pooled = Pooled(self.monomials, totals.sums, totals.owners)
        pooled.check()
        return pooled
