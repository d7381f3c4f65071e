"""What a pooled statistic must know. Like a VDAF, it is pure: the same totals give every party the same next step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from veilfit.stats.model.design import Monomial
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.slots import Layout, SiteSums, Totals

Stage = Literal["screen", "moments", "steps"]
"""The screen and the moments take one round each. Steps follow for as long as any statistic asks."""
Results = Mapping[str, Any]
"""Of other statistics, by name."""

State = TypeVar("State")
Request = TypeVar("Request")


class Statistic(ABC, Generic[State, Request]):
    id: ClassVar[str]
    """A name and a version. Any change to the layout, the requests or the meaning of a sum needs a new version."""
    stage: ClassVar[Stage]
    needs_rows: ClassVar[bool] = True
    """Whether a site must keep its rows in memory for `contribute`."""
    is_shared: ClassVar[bool] = False
    """Whether cohorts that have the same rows all take the first one's result of the screen."""

    def __init__(self, spec: Spec, owners: int) -> None:
        self.spec, self.owners = spec, owners

    @classmethod
    @abstractmethod
    def needed_by(cls, spec: Spec, owners: int) -> Sequence[Self]:
        """As many as the study calls for, which may be none."""

    @property
    def name(self) -> str:
        """Unique within a study."""
        return self.id

    @property
    def most_rounds(self) -> int:
        return 1

    @property
    @abstractmethod
    def sentence(self) -> str:
        """What the totals hold, for the consent page."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Every sum that a round can carry."""

    def layout_for(self, request: Request) -> Layout:
        """The part of it that this round does."""
        return self.layout

    @property
    @abstractmethod
    def singles_out(self) -> Sequence[Monomial]:
        """The products that it sums over rows. The safeguards derive from these the groups that must be crowds."""

    @abstractmethod
    def start(self, earlier: Results) -> State:
        """From the results of the earlier stages."""

    @abstractmethod
    def request(self, state: State) -> Request | None:
        """What it asks of the sites next, or None when it is finished."""

    def commitment(self, request: Request) -> object:
        """The request as JSON. It enters the pads, so that owners who disagree give noise and not a wrong total."""
        return None

    @abstractmethod
    def contribute(self, request: Request, site: SiteRows) -> SiteSums:
        """A sum that is left out is zero."""

    @abstractmethod
    def update(self, state: State, totals: Totals) -> State: ...

    def result(self, state: State, others: Results) -> Any:
        """`others` holds the results of the statistics that are registered before this one."""
        return state

    def tidy(self, result: Any) -> list[dict[str, Any]]:
        """Rows for the JSON, the summary and the report, unless the result has a view of its own."""
        return []
