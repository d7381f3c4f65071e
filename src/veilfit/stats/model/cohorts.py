"""The sets of rows that a study's sums are taken over. Each has a specification of its own."""

from dataclasses import dataclass
from typing import Any, Literal

from veilfit.stats.model.columns import Column
from veilfit.stats.model.conditions import Condition, parse_condition
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Factor, Model

Role = Literal["models", "table", "described"]
"""Table 1 has a cohort of its own only if it is split by a column that the first model lacks."""


@dataclass(frozen=True)
class Cohort:
    """The eligible rows that meet a subset's conditions, and are complete on some columns."""

    position: int
    role: Role
    spec: Spec
    """Only its own columns and models, and the crude ones."""
    subset: tuple[Condition, ...]
    file_columns: tuple[Column, ...]
    """Those behind its columns."""
    related: tuple[int, ...]
    """The earlier cohorts whose sums could be subtracted from its own."""
    is_apart: bool
    """Whether it shares no column but `table_by`, so that rows that it leaves out can stay in the models."""

    @property
    def name(self) -> str:
        if self.role == "models":
            return " and ".join(model.name for model in self.spec.models if not model.serves)
        return "Table 1" if self.role == "table" else f"Table 1's {self.spec.models[0].outcome.column}"

    @property
    def prefix(self) -> str:
        """Starts a sentence about any cohort but the first."""
        return f"For {self.name}: " if self.position else ""

    @property
    def outcomes(self) -> set[str]:
        return set() if self.role == "described" else {model.outcome.column for model in self.spec.models}


@dataclass(frozen=True)
class _Plan:
    role: Role
    models: list[Model]
    columns: list[str]
    subset: tuple[Condition, ...]
    table_by: str | None = None


def cohorts_of(spec: Spec) -> list[Cohort]:
    plans = _model_plans(spec)
    first, grouping = plans[0], list(filter(None, [spec.table_by]))
    if set(grouping) <= set(first.columns):
        plans[0] = table = _Plan("models", first.models, first.columns, first.subset, spec.table_by)
    else:
        table = _Plan(
            "table",
            [
                _describing(
                    [name for name in first.columns if any(name in model.summed_columns for model in first.models)]
                )
            ],
            first.columns + grouping,
            first.subset,
            spec.table_by,
        )
        plans.append(table)
    for name in dict.fromkeys(name for name in spec.describe if name not in table.columns):
        plans.append(_Plan("described", [_describing([name])], [name, *grouping], first.subset, spec.table_by))

    def are_related(plan: _Plan, earlier: _Plan) -> bool:
        shared = earlier.columns[:1] if earlier.role == "described" else earlier.columns
        return plan.role != "described" or bool(spec.sources_of(plan.columns[:1]) & spec.sources_of(shared))

    related = [tuple(other for other in range(at) if are_related(plan, plans[other])) for at, plan in enumerate(plans)]
    cohorts = []
    for position, plan in enumerate(plans):
        is_apart = (
            plan.role == "described" and not related[position] and all(position not in others for others in related)
        )
        # One round carries no histograms unless Table 1 was asked for.
        is_asked = spec.has_rounds or spec.table_by or spec.describe
        described = plan.columns if is_asked and (plan is table or plan.role == "described") else []
        own_spec = _own_spec(
            spec,
            plan,
            describe=tuple(described),
            site_effects=spec.site_effects and not is_apart,
            # Counted twice, their noise would average away.
            eligible=() if position else spec.eligible,
        )
        behind = tuple(column for column in spec.file_columns if column.name in spec.sources_of(plan.columns))
        cohorts.append(Cohort(position, plan.role, own_spec, plan.subset, behind, related[position], is_apart))
    return cohorts


def _model_plans(spec: Spec) -> list[_Plan]:
    is_shared = spec.shared_cohort or not spec.has_rounds
    everything = [
        name for name in spec.analysed if name == spec.table_by or any(name in model.columns for model in spec.models)
    ]
    plans: dict[object, _Plan] = {}
    for model in spec.models:
        columns, subset = everything if is_shared else model.columns, tuple(map(parse_condition, model.subset))
        plan = plans.setdefault((frozenset(columns), frozenset(subset)), _Plan("models", [], columns, subset))
        plan.models.extend([model, *model.crude_models()])
    return list(plans.values())


def _describing(names: list[str]) -> Model:
    """It is never fitted. It stands for the sums that describe these columns."""
    factors = [Factor(column=name) for name in names]
    return Model(name="Table 1", outcome=factors[0], terms=tuple(zip(factors)), serves="Table 1")


def _own_spec(spec: Spec, plan: _Plan, **changes: Any) -> Spec:
    return spec.changed(
        columns=tuple(column for column in spec.columns if column.name in plan.columns),
        models=tuple(model.model_copy(update={"subset": ()}) for model in plan.models),
        table_by=plan.table_by,
        screen=spec.has_rounds,
        robust=spec.robust and plan.role == "models",
        **changes,
    )
