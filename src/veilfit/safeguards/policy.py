"""An owner's policy: the limits that it may tighten, and the rules that only it may waive."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field, StrictInt

from veilfit.errors import StudyError, suggestion
from veilfit.names import name_key
from veilfit.records import Record
from veilfit.safeguards.leverage import LOWEST_LIMIT
from veilfit.stats.model.cohorts import Cohort

MIN_ROWS = 10
ROWS_PER_TERM = 3
MIN_CELL = 3
MIN_ROW_DIFFERENCE = 10

WHOLE_RULES = (
    "pins",
    "min-rows",
    "terms",
    "leverage",
    "same-roster",
    "same-rows",
    "one-quorum",
    "site-means",
    "repeats",
    "exact",
)
COLUMN_RULES = ("constant", "rare", "identifier", "digits")


@dataclass(frozen=True)
class Finding:
    """A rule that would refuse."""

    rule: str
    message: str
    columns: tuple[str, ...] = ()

    def about(self, cohort: Cohort) -> "Finding":
        return Finding(self.rule, cohort.prefix + self.message, self.columns)

    @property
    def waiver(self) -> str:
        return ":".join([self.rule, *self.columns])


def _waiver_key(waiver: str) -> tuple[str, ...]:
    rule, *columns = map(name_key, waiver.split(":"))
    return rule, *sorted(columns)


def _checked_waiver(waiver: str) -> str:
    rule, *columns = _waiver_key(waiver)
    if rule not in (COLUMN_RULES if columns else WHOLE_RULES):
        forms = [*WHOLE_RULES, *(f"{name}:COLUMN" for name in COLUMN_RULES)]
        raise ValueError(f"{waiver!r} is not a waiver.{suggestion(waiver, forms)} They are {', '.join(forms)}")
    return waiver


class Policy(Record):
    """The defaults are the loosest values. To go below one, waive its rule by name."""

    min_rows: Annotated[StrictInt, Field(ge=MIN_ROWS)] = MIN_ROWS
    rows_per_term: Annotated[StrictInt, Field(ge=ROWS_PER_TERM)] = ROWS_PER_TERM
    max_leverage: Annotated[float, Field(ge=LOWEST_LIMIT, le=0.99)] = 0.99
    min_cell: Annotated[StrictInt, Field(ge=MIN_CELL)] = MIN_CELL
    min_row_difference: Annotated[StrictInt, Field(ge=MIN_ROW_DIFFERENCE)] = MIN_ROW_DIFFERENCE
    pinned_owners: Annotated[StrictInt, Field(ge=2)] = 2
    waive: tuple[Annotated[str, AfterValidator(_checked_waiver)], ...] = ()

    def waiving(self, waivers: Iterable[str]) -> "Policy":
        try:
            return self.model_copy(
                update={"waive": tuple(dict.fromkeys([*self.waive, *map(_checked_waiver, waivers)]))}
            )
        except ValueError as error:
            raise StudyError(f"{error}.") from None

    def waives(self, finding: Finding) -> bool:
        return _waiver_key(finding.waiver) in map(_waiver_key, self.waive)
