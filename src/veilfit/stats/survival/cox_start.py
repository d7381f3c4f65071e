"""What a Cox model needs before its first step. It rides along with the sums."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from veilfit.stats.inference.whitened import shortened
from veilfit.stats.likelihoods.hazards import Stratum
from veilfit.stats.model.design import ONE, Combination, Monomial, design_of, evaluate
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.pooled import Product
from veilfit.stats.sums.products import Turned
from veilfit.stats.sums.ruling import SCREEN
from veilfit.stats.sums.slots import Layout, Slot, SumKey, Sums, Totals, wide_slot
from veilfit.stats.survival import intervals
from veilfit.stats.survival.pieces import Pieces, Placed
from veilfit.stats.survival.risk_sets import FollowUp, RiskSets, grouping_sizes

_MOST_AUTOMATIC_PIECES = 45


class PieceSum(NamedTuple):
    name: str
    position: int
    tag: str = "piece"


@dataclass(frozen=True)
class CoxRequest:
    pieces: Pieces | None
    typical_time: float
    withheld: frozenset[Monomial]


@dataclass(frozen=True)
class CoxTotals:
    pieces: Pieces | None
    typical_time: float
    exposures: list[float]
    sums: Sums

    def score(self, column: Combination) -> Fraction:
        """At no effect, within sites."""
        return sum((weight * self.sums[Product(part)] for part, weight in column.items() if part != ONE), Fraction(0))

    def log_hazards(self, spread: float) -> list[float]:
        """Those that would give the crude survival if the linear predictor were normal, with this spread."""
        if not self.pieces:
            return []
        deviates, chances = np.polynomial.hermite_e.hermegauss(15)
        risks, log_hazards = np.exp(min(spread, 3) * deviates), []
        for position, (events, time) in enumerate(zip(self.pieces.events, self.exposures, strict=True)):
            if position in self.pieces.firsts:
                alive = chances
            crude, width = max(events, 0.01) / max(time, 1e-12), float(self.pieces.widths[position])
            width, hazard = width or 0.5 / crude, crude
            # Those at high risk go first, so later pieces hold ever sturdier rows.
            for _ in range(4):
                halfway = alive * np.exp(-np.minimum(hazard * width * risks / 2, 30))
                hazard = crude * halfway.sum() / (halfway @ risks)
            alive = alive * np.exp(-np.minimum(hazard * width * risks, 30))
            alive = alive / alive.sum()
            log_hazards.append(shortened(math.log(hazard)))
        return log_hazards


class CoxStart(Statistic[CoxRequest | CoxTotals | None, CoxRequest]):
    """One serves all the models that share a baseline."""

    id = "cox-start/1"
    stage = "moments"

    def __init__(self, spec: Spec, owners: int, models: list[Model]) -> None:
        super().__init__(spec, owners)
        self.model, self.design = models[0], design_of(spec, models[0])
        columns = [column for model in models for column in design_of(spec, model).columns]
        self.monomials = [
            monomial for monomial in dict.fromkeys(part for column in columns for part in column) if monomial
        ]

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        sharing: dict[str, list[Model]] = {}
        for model in spec.models:
            if model.times and model.distribution.is_fitted:
                sharing.setdefault(cox_start_name(model), []).append(model)
        return [cls(spec, owners, models) for models in sharing.values()]

    @property
    def name(self) -> str:
        return cox_start_name(self.model)

    @property
    def sentence(self) -> str:
        pooled = "" if self.spec.site_effects else ", and the events and the time at risk in each merged interval"
        return f"For {self.model.response_label}: each term's events less those expected{pooled}."

    @cached_property
    def layout(self) -> Layout:
        layout: Layout = dict.fromkeys(map(Product, self.monomials), wide_slot())
        for position in range(most_pieces(self.spec, self.model)):
            layout[PieceSum("events", position)] = Slot((), 4, self.spec.max_rows * 10**6)
            layout[PieceSum("time", position)] = Slot((self.model.times[-1].column,), 12, 10**34)
        return layout

    @property
    def singles_out(self) -> Sequence[Monomial]:
        return ()

    def start(self, earlier: Results) -> CoxRequest | None:
        leaving, withheld = earlier[intervals.leavers_name(self.model)], earlier[SCREEN].ruling.withheld
        pieces = (
            None if self.spec.site_effects else self._pieces(leaving, earlier[intervals.event_counts_name(self.model)])
        )
        if not withheld.isdisjoint(self.design.outcome) or not (pieces or self.spec.site_effects):
            return None
        return CoxRequest(pieces, leaving.typical_time, withheld)

    def request(self, state: CoxRequest | CoxTotals | None) -> CoxRequest | None:
        return state if isinstance(state, CoxRequest) else None

    def commitment(self, request: CoxRequest) -> object:
        return request.pieces and astuple(request.pieces)

    def contribute(self, request: CoxRequest, site: SiteRows) -> Sums:
        design, values, sent = (
            self.design,
            site.values,
            [part for part in self.monomials if part not in request.withheld],
        )
        if not len(site.weights):
            return {}
        events, offsets = evaluate([design.outcome, design.offset], values)
        follow_up, residuals = FollowUp.of(self.model, design.grouping_sizes, values), events.copy()
        key = self.model.times, self.model.outcome, self.model.strata
        for sets in site.remembered(key, lambda: RiskSets.by_stratum(follow_up, events)):
            rows = sets.rows
            no_columns = Turned(np.zeros((0, len(sets.stops))))
            residuals[rows] -= Stratum(sets, offsets[rows], site.weights[rows], no_columns).expected
        scores = evaluate([{part: 1} for part in sent], values) @ (site.weights * residuals)
        sums: dict[SumKey, float] = dict(zip(map(Product, sent), scores.tolist(), strict=True))
        if request.pieces:
            placed = Placed(request.pieces, follow_up)
            by_piece = np.bincount(placed.last, site.weights * events, len(request.pieces))
            for name, totals in (("events", by_piece), ("time", placed.exposure(site.weights * np.exp(offsets)))):
                sums |= {PieceSum(name, position): total for position, total in enumerate(totals.tolist())}
        return {key: Fraction(value) for key, value in sums.items()}

    def update(self, state: CoxRequest | CoxTotals | None, totals: Totals) -> CoxTotals:
        assert isinstance(state, CoxRequest)
        positions = range(len(state.pieces or ()))
        events, times = ([float(totals[PieceSum(name, at)]) for at in positions] for name in ("events", "time"))
        pieces = state.pieces and replace(state.pieces, events=tuple(events))
        return CoxTotals(pieces, state.typical_time, times, totals.sums)

    def _pieces(self, leaving: intervals.Leaving, events: intervals.GroupEvents) -> Pieces | None:
        """A stratum with no crowd of events joins the one before it."""
        strata, allowed = len(events.counts), leaving.allowed(self.model)
        most = most_pieces(self.spec, self.model) // strata
        breaks = [
            events.crowded_breaks(counts, allowed, None if self.model.breaks else most) for counts in events.counts
        ]
        sound = {stratum: own[: most - 1] for stratum, own in enumerate(breaks) if own is not None}
        if not sound and events.crowded_breaks(events.counts.sum(axis=0) / math.sqrt(strata), [], None) is None:
            return None
        stratum_of = tuple(max(int(np.searchsorted(list(sound), at, "right")) - 1, 0) for at in range(strata))
        return Pieces(tuple(sound.values()) or ((),), stratum_of)


def cox_start_name(model: Model) -> str:
    return f"start of {model.baseline.formula} {model.breaks}"


def most_pieces(spec: Spec, model: Model) -> int:
    if not model.times or spec.site_effects:
        return 0
    strata = math.prod(grouping_sizes(spec, model))
    automatic = max(min(intervals.AUTOMATIC_PIECES, _MOST_AUTOMATIC_PIECES // strata), 4)
    return strata * (len(model.breaks) + 2 if model.breaks else automatic)
