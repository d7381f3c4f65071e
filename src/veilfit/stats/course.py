"""A study's rounds: what each asks for, and what follows from its totals.

Every party runs this on the same totals, so nobody chooses the coefficients that owners compute at.
"""

from collections.abc import Hashable
from fractions import Fraction
from functools import cached_property
from typing import Literal

from veilfit.errors import FitError, listing
from veilfit.stats.cells import MIN_CELL, Cell, screen_layout
from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.linear import fit_linear
from veilfit.stats.model.design import Design, design_of
from veilfit.stats.model.spec import Model, Spec
from veilfit.stats.search import Search
from veilfit.stats.statistics.moments import Moments, Pooled
from veilfit.stats.sums.slots import Layout, Sums
from veilfit.stats.weighted import Step, step_layout

MAX_ROUNDS = 25

Stage = Literal["screen", "moments", "steps"]


def baseline_of(model: Model) -> Model:
    """The model with no terms, against which a likelihood ratio is taken."""
    return Model(name="baseline", outcome=model.outcome, terms=(), offsets=model.offsets, family=model.family)


class Plan:
    """The layout of each round, which depends on the study alone."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.moments = Moments(spec)
        designs = list(self.moments.designs.values())
        baselines = dict.fromkeys(baseline_of(model) for model in spec.models if model.family != "gaussian")
        self.iterated: list[Design] = [each for each in designs if spec.robust or each.model.family != "gaussian"]
        """The models that need rounds, and after them their baselines."""
        self.declared = len(self.iterated)
        self.iterated += [design_of(spec, model) for model in baselines]
        stages: list[Stage] = ["screen", "moments", "steps"]
        self.stages = stages[not spec.screen : 3 if self.iterated else 2]
        self.rounds = MAX_ROUNDS if baselines else len(self.stages)
        self.first_steps = {
            index: Step("start") for index, each in enumerate(self.iterated) if each.model.family == "poisson"
        }
        """Only a Poisson model needs sums of its own to start from."""

    def stage(self, round_number: int) -> Stage:
        return self.stages[min(round_number, len(self.stages)) - 1]

    @cached_property
    def layouts(self) -> dict[Stage, Layout]:
        steps: Layout = {}
        moments = dict(self.moments.layout)
        for index, design in enumerate(self.iterated):
            steps |= {("model", index, key): slot for key, slot in step_layout(design).items()}
            if index in self.first_steps:
                moments |= {("model", index, key): slot for key, slot in step_layout(design, is_start=True).items()}
        return {
            "screen": screen_layout(self.spec) if self.spec.screen else {},
            "moments": moments,
            "steps": steps,
        }


class Course:
    def __init__(self, plan: Plan, owners: int) -> None:
        self.plan, self.owners = plan, owners
        self.round = 1
        self.is_over = False
        self.screened: dict[Cell, int] = {}
        self._pooled: Pooled | None = None
        self._searches: list[Search] = []

    @property
    def stage(self) -> Stage:
        return self.plan.stage(self.round)

    @property
    def layout(self) -> Layout:
        return self.plan.layouts[self.stage]

    @property
    def steps(self) -> dict[int, Step]:
        """What this round asks for each of the plan's iterated models."""
        if self.stage == "moments":
            return self.plan.first_steps
        return {index: search.step for index, search in enumerate(self._searches) if search.step}

    @property
    def pooled(self) -> Pooled:
        if self._pooled is None:
            raise FitError(self.stop_reason or "The study has no totals yet. Wait for the owners.")
        return self._pooled

    @property
    def stop_reason(self) -> str | None:
        """Why the screen ended the study, if it did."""
        thin = [cell for cell, count in self.screened.items() if 0 < count < MIN_CELL]
        singles = [cell for cell in thin if len(cell.columns) == 1]
        if not thin:
            return None
        return (
            "The screen stopped the study before any sums were sent. Over all sites, fewer than "
            f"{MIN_CELL} rows have: {listing((cell.label(self.plan.spec) for cell in singles or thin), 20)}. "
            "Open a new study that merges each such level with another (`merge` under [columns]) or drops the column."
        )

    @property
    def unsettled(self) -> list[str]:
        """The terms that the last step still moved."""
        moving = (search for search in self._searches[: self.plan.declared] if search.step)
        return list(dict.fromkeys(term for search in moving for term in search.unsettled))

    def advance(self, totals: Sums) -> None:
        blocks: list[dict[Hashable, Fraction]] = [{} for _ in self.plan.iterated]
        for key, total in totals.items():
            if isinstance(key, tuple) and key[:1] == ("model",):
                blocks[key[1]][key[2]] = total
        if self.stage == "screen":
            self.screened = {cell: int(count) for cell, count in totals.items() if isinstance(cell, Cell)}
            self.is_over = self.stop_reason is not None
        else:
            if self.stage == "moments":
                pooled = self._pooled = Pooled(self.plan.moments, totals, self.owners)
                pooled.check()
                self._searches = [
                    Search(pooled, design, blocks[index], is_baseline=index >= self.plan.declared)
                    for index, design in enumerate(self.plan.iterated)
                ]
            else:
                may_continue = self.round + self.plan.spec.robust < self.plan.rounds
                for search, block in zip(self._searches, blocks, strict=True):
                    search.advance(block, may_continue)
            self.is_over = not any(search.step for search in self._searches)
        self.round += not self.is_over

    def estimates(self) -> dict[str, Estimate]:
        declared = {search.design.model.name: search for search in self._searches[: self.plan.declared]}
        baselines = {search.design.model: search for search in self._searches[self.plan.declared :]}
        return {
            name: declared[name].estimate(baselines.get(baseline_of(design.model)))
            if name in declared
            else fit_linear(self.pooled, design)
            for name, design in self.pooled.moments.designs.items()
        }
