"""The sums that every study sends: the Gram matrix of its monomials, and what Table 1 adds."""

import dataclasses
from fractions import Fraction
from functools import cached_property
from typing import Self

from veilfit.stats.model.design import ONE, Monomial, times
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.site import SiteMoments, SiteRows
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import EXCLUDED, Centred, Ineligible, Missing, Pooled, Product
from veilfit.stats.sums.ruling import LIGHT_SPREAD, SCREEN, Ruling
from veilfit.stats.sums.slots import (
    Layout,
    Named,
    SumKey,
    Sums,
    Totals,
    count_slot,
    monomial_slot,
    scaled_slot,
    significant,
)

ROWS, JITTERED_SITES = Named("rows, unweighted"), Named("jittered sites")
LEFT_OUT, EMPTY_SITES = Named("rows left out"), Named("sites with no row left")


class Moments(Statistic[Ruling | Pooled, Ruling]):
    id = "moments/3"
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
        if self.spec.models[0].serves:
            return f"For Table 1, counts and sums of {', '.join(self.spec.column)}."
        centring = " Products are centred within each site." if self.spec.site_effects else ""
        return (
            "Counts of rows and of missing values, and the sums of the terms and of their products. These give any "
            f"linear model on the study's terms, and summary tables.{centring}"
        )

    @cached_property
    def layout(self) -> Layout:
        return self.layout_for(Ruling())

    @cached_property
    def widest_layout(self) -> Layout:
        """All that the declared ranges allow. A site can check its sums against this before the screen."""
        spec, basis = self.spec, self.monomials.basis
        squares = {times(monomial, monomial) for monomial in basis}
        layout: Layout = {
            Product(product): monomial_slot(spec, product, product in squares) for product in self.monomials.raw
        }
        for i, j in self.monomials.centred:
            layout[Centred(i, j)] = monomial_slot(spec, basis[i] + basis[j], is_square=i == j, is_centred=True)
        counts: list[SumKey] = [EXCLUDED, *(Missing(column.name) for column in spec.columns)]
        counts += map(Ineligible, range(len(spec.eligible)))
        if spec.may_be_jittered:
            counts.append(ROWS)
            layout[JITTERED_SITES] = count_slot(self.owners)
        if spec.has_rounds and not spec.exact:
            counts.append(LEFT_OUT)
            layout |= {EMPTY_SITES: count_slot(self.owners)} if spec.site_effects else {}
        return layout | dict.fromkeys(counts, count_slot(spec.max_rows))

    def layout_for(self, request: Ruling) -> Layout:
        layout, basis = self.widest_layout, self.monomials.basis
        if not self.spec.has_rounds or self.spec.exact:
            return layout
        products: dict[SumKey, Monomial] = {Product(product): product for product in self.monomials.raw}
        products |= {Centred(i, j): basis[i] + basis[j] for i, j in self.monomials.centred}
        digits, binary = self.monomials.jittered_digits, self.spec.binary_outcomes
        return layout | {
            key: scaled_slot(product, digits, self.owners, request, binary) for key, product in products.items()
        }

    @property
    def singles_out(self) -> list[Monomial]:
        basis = self.monomials.basis
        centred = (times(basis[i], basis[j]) for i, j in self.monomials.centred)
        return [*self.monomials.raw, *filter(None, centred)]

    def start(self, earlier: Results) -> Ruling:
        return earlier[SCREEN].ruling if SCREEN in earlier else Ruling(LIGHT_SPREAD)

    def request(self, state: Ruling | Pooled) -> Ruling | None:
        return state if isinstance(state, Ruling) else None

    def commitment(self, request: Ruling) -> object:
        return [sorted(request.withheld), request.is_further, request.rows, list(request.octaves.values())]

    def contribute(self, request: Ruling, site: SiteRows) -> Sums:
        moments = site.moments()
        sums = dict(self.sums_of(moments, request.withheld))
        if moments.is_jittered:
            # Digits beyond those of the weights would show single rows again.
            sums = {key: significant(value, self.monomials.jittered_digits) for key, value in sums.items()}
        counts = {ROWS: moments.rows, JITTERED_SITES: moments.is_jittered, LEFT_OUT: moments.left_out}
        counts[EMPTY_SITES] = not moments.rows
        return sums | {key: Fraction(count) for key, count in counts.items() if key in self.layout}

    def sums_of(self, site: SiteMoments, withheld: frozenset[Monomial] = frozenset()) -> Sums:
        monomials, centred = self.monomials, algebra.centred(site.gram)
        if site.centre_noise is not None and site.rows:
            centred = centred + site.centre_noise.transpose() * site.centre_noise / site.gram[0, 0]
        needed = monomials.raw_without(withheld) if withheld else monomials.raw
        sums: dict[SumKey, Fraction] = {
            Product(product): algebra.fraction(site.gram[at])
            for product, at in monomials.raw.items()
            if product in needed
        }
        for i, j in monomials.centred:
            if withheld.isdisjoint([monomials.basis[i], monomials.basis[j]]):
                sums[Centred(i, j)] = algebra.fraction(centred[i, j])
        sums[EXCLUDED] = Fraction(site.excluded)
        sums |= {Ineligible(condition): Fraction(count) for condition, count in enumerate(site.ineligible)}
        return sums | {Missing(name): Fraction(site.missing.get(name, 0)) for name in self.spec.column}

    def update(self, state: Ruling | Pooled, totals: Totals) -> Pooled:
        assert isinstance(state, Ruling)
        sums = dict(totals.sums)
        rows, jittered_sites, left_out, empty_sites = (
            sums.pop(key, None) for key in (ROWS, JITTERED_SITES, LEFT_OUT, EMPTY_SITES)
        )
        if rows == 0:
            state = dataclasses.replace(state, withheld=frozenset(self.monomials.basis[1:]))
        if jittered_sites and rows and (weight := sums[Product(ONE)]) > 0:
            # The weights then add up to n, and every mean and total that follows divides by their sum.
            sums = {
                key: total * rows / weight if isinstance(key, Product | Centred) else total
                for key, total in sums.items()
            }
        pooled = Pooled(
            self.monomials,
            sums,
            totals.owners,
            state if jittered_sites or rows == 0 else dataclasses.replace(state, spread=0),
            left_out=None if left_out is None else max(int(left_out), 0),
            empty_sites=int(empty_sites or 0),
        )
        if rows != 0:
            pooled.check()
        return pooled
