"""An owner's policy: the limits that it may tighten, and the rules that only it may waive."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, Field, StrictInt

from veilfit.errors import StudyError, suggestion
from veilfit.names import name_key
from veilfit.records import Record
from veilfit.safeguards.category_counts import MIN_CELL
from veilfit.safeguards.leverage import LOWEST_LIMIT

WHOLE_RULES = ("pins", "min-rows", "terms", "leverage", "same-roster", "same-rows", "one-quorum")
COLUMN_RULES = ("constant", "rare")


@dataclass(frozen=True)
class Finding:
    """A rule that would refuse."""

    rule: str
    message: str
    columns: tuple[str, ...] = ()

    @property
    def waiver(self) -> str:
        return ":".join([self.rule, *self.columns])


def _waiver_key(waiver: str) -> tuple[str, ...]:
    rule, *columns = map(name_key, waiver.split(":"))
    return rule, *sorted(columns)


def _checked_waiver(waiver: str) -> str:
    rule, *columns = _waiver_key(waiver)
    if rule not in (COLUMN_RULES if columns else WHOLE_RULES):
        forms = [*WHOLE_RULES, *(f"{each}:COLUMN" for each in COLUMN_RULES)]
        raise ValueError(f"{waiver!r} is not a waiver.{suggestion(waiver, forms)} They are {', '.join(forms)}")
    return waiver


class Policy(Record):
    """The defaults are the loosest values. To go below one, waive its rule by name."""

    min_rows: Annotated[StrictInt, Field(ge=10)] = 10
    rows_per_term: Annotated[StrictInt, Field(ge=3)] = 3
    max_leverage: Annotated[float, Field(ge=LOWEST_LIMIT, le=0.99)] = 0.99
    min_cell: Annotated[StrictInt, Field(ge=MIN_CELL)] = MIN_CELL
    min_row_difference: Annotated[StrictInt, Field(ge=10)] = 10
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
