"""All that one run of the page holds: the site's keys, once unlocked, and its studies."""

import copy
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from veilfit import files
from veilfit.errors import HomeError
from veilfit.owner.review import require_owner
from veilfit.page.participation import Participation
from veilfit.party.home import Home
from veilfit.protocol.study import Study

if TYPE_CHECKING:
    from veilfit.page.demo import Demo

_STUDIES = "page/study"


class Notice(NamedTuple):
    tone: Literal["good", "bad"]
    text: str


class Desk:
    def __init__(self, home: files.PathLike | None, rpc: str | None, demo: "Demo | None" = None) -> None:
        self.path, self.rpc, self.demo = Home(home).path, rpc, demo
        self.folder = demo.files if demo else Path.cwd()
        """Where the file chooser last was."""
        self.notice: Notice | None = None
        """For the next screen."""
        self._unlocked: Home | None = None
        self._participations: dict[str, Participation] = {}
        self._lock = threading.Lock()

    @property
    def has_keys(self) -> bool:
        return Home(self.path).exists

    @property
    def is_unlocked(self) -> bool:
        return self._unlocked is not None

    def unlock(self, passphrase: str | None) -> None:
        home = Home(self.path, passphrase)
        _ = home.identity
        self._unlocked = home

    def unlock_unasked(self) -> None:
        """Enough for keys with no passphrase, or with one in the environment."""
        if Home(self.path).is_protected:
            with suppress(HomeError):
                self.unlock(None)
        else:
            self.unlock(None)

    def home(self) -> Home:
        """A copy for each use, since a Home's transaction belongs to one thread."""
        if not self._unlocked:
            raise HomeError("The keys are locked. Give the passphrase first.")
        return copy.copy(self._unlocked)

    def add(self, study: Study) -> None:
        require_owner(study, home := self.home())
        if not home.recall(_STUDIES, study.id):
            home.note(_STUDIES, study.id, study.to_json())

    def participation(self, study_id: str) -> Participation | None:
        with self._lock:
            if study_id not in self._participations and (text := self.home().recall(_STUDIES, study_id)):
                study = Study.from_json(text.encode(), "The home's copy of the study")
                self._participations[study_id] = Participation(study, self.home)
            return self._participations.get(study_id)

    def participations(self) -> list[Participation]:
        """Newest first."""
        return list(filter(None, map(self.participation, reversed(self.home().recall_all(_STUDIES)))))

    def pause_all(self) -> None:
        for participation in self._participations.values():
            participation.pausing.set()
