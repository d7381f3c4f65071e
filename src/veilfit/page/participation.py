"""This site's part in one study: what its steward has chosen, and the work that follows from it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from veilfit.data.site import Site
from veilfit.errors import StudyError
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.review import Review, check
from veilfit.page.jobs import Job
from veilfit.party.home import Home
from veilfit.protocol.identity import Card
from veilfit.protocol.study import Study
from veilfit.records import Record
from veilfit.safeguards.policy import Finding

T = TypeVar("T")
_CHOICES = "page/choices"


class Choices(Record):
    """Kept in the home, so that a study can be resumed. It names the data files, and holds none of their rows."""

    paths: tuple[str, ...] = ()
    site: Site = Site()
    waivers: tuple[str, ...] = ()
    dataset: str = ""
    is_offline: bool = False
    is_finished: bool = False


class Participation:
    def __init__(self, study: Study, home: Callable[[], Home]) -> None:
        self.study, self.home = study, home
        self.choices = Choices.model_validate(home().recall(_CHOICES, study.id) or {})
        self.sending: Job[None] | None = None
        self.pausing = threading.Event()
        self.late_refusals: list[Finding] = []
        """The rules that stopped the last attempt to send."""
        self._prepared: dict[str, tuple[object, Job[Any]]] = {}
        self._lock = threading.RLock()

    def choose(self, **changes: object) -> None:
        with self._lock:
            self.require_idle()
            self._keep(changes)

    def finish(self) -> None:
        self._keep({"is_finished": True})
        self.forget()

    @property
    def is_sending(self) -> bool:
        return bool(self.sending and self.sending.is_alive())

    def require_idle(self) -> None:
        if self.is_sending:
            raise StudyError("This study is under way, so nothing was changed. Pause it under Rounds first.")

    def start_sending(self, work: Callable[[], None], is_offline: bool, progress: str = "Reading your data") -> None:
        with self._lock:
            self.choose(is_offline=is_offline)
            self.pausing.clear()
            self.late_refusals = []
            self.sending = Job(progress, work)
        self.sending.ends_soon()

    def review(self) -> Review:
        chosen = self.choices
        options: dict[str, Any] = {"site": chosen.site, "waive": chosen.waivers, "dataset": chosen.dataset}
        return check(self.study, list(chosen.paths), home=self.home(), **options)

    def prepared(self, name: str, progress: str, work: Callable[[], T]) -> Job[T]:
        """The job of this name, which starts again whenever a choice, a pin or a file has changed."""
        with self._lock:
            if not (job := self.current(name)):
                self._prepared[name] = (self._inputs(), job := Job(progress, work))
            return job

    def current(self, name: str) -> Job[Any] | None:
        inputs, job = self._prepared.get(name, (None, None))
        return job if inputs == self._inputs() else None

    def forget(self, name: str | None = None) -> None:
        """With no name, lets go of all that was read from the data."""
        with self._lock:
            self._prepared = {key: kept for key, kept in self._prepared.items() if name not in (None, key)}

    def job(self, job_id: str) -> Job[Any] | None:
        jobs = [self.sending, *(job for _, job in list(self._prepared.values()))]
        return next((job for job in jobs if job and job.id == job_id), None)

    def entries(self) -> list[Entry]:
        """What this site has signed, by round."""
        ledger, entries = Ledger(self.home()), list[Entry]()
        while entry := ledger.entry(self.study, len(entries) + 1):
            entries.append(entry)
        return entries

    def unpinned(self) -> list[Card]:
        home = self.home()
        others = [card for _, card in self.study.roster if card.address != home.card.address]
        pinned = {card.address for card in home.pinned(others)}
        return [card for card in others if card.address not in pinned]

    def standing(self) -> tuple[str, str]:
        """In a few words, with the screen that comes next."""
        if entries := self.entries():
            if entries[-1].kind == "decline":
                return "Declined", "sending.rounds"
            if self.choices.is_finished:
                return "Your part is done", "sending.rounds"
            if self.is_sending:
                return f"Under way, round {len(entries)}", "sending.rounds"
            if self.choices.is_offline:
                return f"Reply {len(entries)} is ready for the relay", "sending.rounds"
            return "Paused: resume it", "sending.rounds"
        if self.choices.paths:
            return "Not sent yet", "data.check"
        return ("Confirm the roster", "study.roster") if self.unpinned() else ("Choose your data", "data.files")

    def _keep(self, changes: dict[str, object]) -> None:
        choices = self.choices.model_copy(update=changes)
        self.home().note(_CHOICES, self.study.id, choices.model_dump(mode="json"))
        self.choices = choices

    def _inputs(self) -> object:
        watched = [*map(Path, self.choices.paths), self.home().path / "policy.toml"]
        return self.choices, self.unpinned(), [_version(path) for path in watched]


def _version(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        facts = path.stat()
        return facts.st_mtime_ns, facts.st_size
    return None
