"""`serve --demo`: the researcher and the other owners of the penguin study, played by the program."""

import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import resources
from pathlib import Path

from veilfit.chain.local import local_node
from veilfit.chain.node import Node
from veilfit.errors import ChainError
from veilfit.owner.sending import Sent, submit
from veilfit.page.jobs import Job
from veilfit.party.setup import deploy, init, trust
from veilfit.protocol.identity import Card
from veilfit.protocol.study import Study
from veilfit.researcher.analyzing import analyze
from veilfit.researcher.opening import open_study

_RESEARCHER = "Dr Adélie (demo)"
_OTHER_OWNERS = {"Dream Island (demo)": "dream.csv", "Torgersen Island (demo)": "torgersen.csv"}
# So that the steward has a header and two codes to match.
_LOCAL_WORDS = {"body_mass_g": "Weight", ",female,": ",F,", ",male,": ",M,"}


class Demo:
    def __init__(self, folder: Path, rpc: str) -> None:
        self.rpc, self._folder = rpc, folder
        self.steward_home, self.files = folder / "steward", folder / "files"
        self.opening: Job[Study] | None = None
        self._others: list[Job[Sent]] = []
        self.files.mkdir()
        rows = _penguins("biscoe.csv")
        for usual, local in _LOCAL_WORDS.items():
            rows = rows.replace(usual, local)
        (self.files / "biscoe.csv").write_text(rows, encoding="utf-8")

    def open_for(self, steward: Card) -> Job[Study]:
        if not self.opening or self.opening.error:
            self.opening = Job("The researcher is opening a study with your card", lambda: self._open(steward))
        return self.opening

    def join_in(self, study: Study) -> None:
        """The other owners follow the rounds from now on, as they would at their own sites."""
        self._others = self._others or [self._owner(study, name) for name in _OTHER_OWNERS]

    def report(self, study: Study) -> str:
        for owner in self._others:
            owner.join()
        return analyze(study, home=self._folder / "researcher", rpc=self.rpc).to_html()

    def _open(self, steward: Card) -> Study:
        researcher = self._folder / "researcher"
        researcher_card = init(_RESEARCHER, home=researcher)
        owners = [steward, *(init(name, home=self._home(name)) for name in _OTHER_OWNERS)]
        for name in _OTHER_OWNERS:
            trust([researcher_card, *owners], home=self._home(name))
        deploy(home=researcher, rpc=self.rpc)
        settings = tomllib.loads(_penguins("study.toml")) | {"screen": True, "shared_cohort": True}
        return open_study(settings, home=researcher, rpc=self.rpc, owners=owners)

    def _owner(self, study: Study, name: str) -> Job[Sent]:
        data = self._folder / _OTHER_OWNERS[name]
        data.write_text(_penguins(data.name), encoding="utf-8")
        return Job(name, lambda: submit(study, data, consent=True, home=self._home(name), rpc=self.rpc))

    def _home(self, name: str) -> Path:
        return self._folder / Path(_OTHER_OWNERS[name]).stem


def _penguins(name: str) -> str:
    return resources.files("veilfit").joinpath("penguins", name).read_text(encoding="utf-8")


@contextmanager
def demo_consortium(rpc: str | None) -> Iterator[Demo]:
    if rpc and not Node(rpc).is_development:
        raise ChainError("The demo runs only on a development chain on loopback. Leave out --rpc to start one.")
    with (
        tempfile.TemporaryDirectory(prefix="veilfit-", ignore_cleanup_errors=True) as folder,
        nullcontext(rpc) if rpc else local_node() as url,
    ):
        yield Demo(Path(folder), url)
