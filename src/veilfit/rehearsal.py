"""Every role on one machine, with throwaway parties and a throwaway chain."""

import functools
import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import resources
from pathlib import Path

from veilfit import files
from veilfit.chain.local import local_node
from veilfit.chain.node import Node
from veilfit.chain.study_contract import StudyContract
from veilfit.data import sources
from veilfit.data.site import Site
from veilfit.errors import ChainError, DataError, StudyError
from veilfit.owner.guardian import release
from veilfit.owner.online import ChainChannel
from veilfit.owner.review import check
from veilfit.owner.session import Done, Session, advance
from veilfit.party.home import Home
from veilfit.party.keyfile import KeyFile
from veilfit.party.setup import deploy, trust
from veilfit.protocol.identity import Identity
from veilfit.protocol.study import MIN_OWNERS, Study
from veilfit.researcher.analyzing import analyze
from veilfit.researcher.opening import open_study
from veilfit.researcher.study_file import StudyFile, StudySource
from veilfit.results.analysis import Analysis
from veilfit.safeguards.policy import Finding, Policy

log = logging.getLogger("veilfit")

_GUARDIANS = 2
# In place of the study's own deadline, which may be past or too near for a rehearsal.
_DEADLINE_SECONDS = 6 * 3600


def rehearse(
    study: StudySource,
    data: Sequence[sources.Data],
    *,
    rpc: str | None = None,
    site: Site | files.PathLike | None = None,
    absent: int = 0,
    names: Sequence[str] | None = None,
) -> Analysis:
    """Runs the real protocol with one owner for each item of `data`.

    What the default policy would refuse is listed in `warnings`. `absent` adds owners who never
    submit to a study with a quorum.
    """
    described, site = StudyFile.load(study).for_chain(), Site.load(site)
    quorum = described.settings.quorum or 0
    if not isinstance(data, list | tuple) or len(data) < max(MIN_OWNERS, quorum):
        raise StudyError(f"A rehearsal needs at least {max(MIN_OWNERS, quorum)} files or frames, one for each owner.")
    if absent < 0 or (absent and not quorum):
        raise StudyError("Owners can be absent only from a study with guardians, quorum and deadline. Add them.")
    names = names or [Path(each).name if sources.is_path(each) else f"Owner {i + 1}" for i, each in enumerate(data)]
    with tempfile.TemporaryDirectory(prefix="veilfit-") as folder, _development_chain(rpc) as url:
        cast = _Cast(Path(folder))
        researcher = cast.party("Researcher")
        owners = [cast.party(name) for name in names]
        absentees = [cast.party(f"Absent {i + 1}") for i in range(absent)]
        guardians = [cast.party(f"Guardian {i + 1}") for i in range(_GUARDIANS if quorum else 0)]
        for home in owners:
            trust([each.card for each in (researcher, *(guardians or owners))], home=home)
        for home in guardians:
            trust([each.card for each in owners], home=home)

        log.info("Deploying the contract and opening the study")
        deploy(home=researcher, rpc=url)
        roster = [each.card for each in (*owners, *absentees)]
        opened = open_study(
            described.lasting(_DEADLINE_SECONDS),
            home=researcher,
            rpc=url,
            owners=roster,
            guardians=[each.card for each in guardians],
        )
        warnings: dict[tuple[str, str], str] = {}
        _take_part(_sessions(opened, owners, data, site, warnings), url)
        if absent:
            _pass_deadline(Node(url), opened)
        for home in guardians:
            release(opened, home=home, rpc=url)
        analysis = analyze(opened, home=researcher, rpc=url)
    analysis.warnings = [*warnings.values(), *analysis.advice]
    return analysis


def demo(*, rpc: str | None = None) -> Analysis:
    """A rehearsal on the Palmer penguins, with one island for each owner."""
    islands = ["Biscoe", "Dream", "Torgersen"]
    with resources.as_file(resources.files("veilfit").joinpath("penguins", "study.toml")) as study:
        data = [study.with_name(f"{island.lower()}.csv") for island in islands]
        return rehearse(study, data, rpc=rpc, names=islands)


class _Cast:
    def __init__(self, folder: Path) -> None:
        self.folder, self.names = folder, set[str]()

    def party(self, name: str) -> Home:
        name = " ".join("".join(filter(str.isprintable, name)).split())[:100] or "Owner"
        if name.casefold() in self.names:
            name = f"{name} ({len(self.names)})"
        self.names.add(name.casefold())
        home, identity = Home(self.folder / str(len(self.names))), Identity()
        home.create(KeyFile.of(identity, identity.card(name), None))
        return home


@contextmanager
def _development_chain(rpc: str | None) -> Iterator[str]:
    if rpc and not Node(rpc).is_development:
        raise ChainError("A rehearsal runs only on a development chain on loopback. Leave out --rpc to start one.")
    if not rpc:
        log.info("Starting a throwaway Ganache")
    with nullcontext(rpc) if rpc else local_node() as url:
        yield url


def _sessions(
    study: Study, owners: list[Home], data: Sequence[sources.Data], site: Site, warnings: dict[tuple[str, str], str]
) -> list[Session]:
    def warn(name: str, findings: Iterable[Finding], policy: Policy) -> None:
        for finding in findings:
            if (key := (name, finding.waiver)) not in warnings:
                warnings[key] = f"{name} would refuse ({finding.waiver}): {finding.message}"
                log.warning("%s", warnings[key])

    sessions, faults = [], []
    for home, rows in zip(owners, data, strict=True):
        try:
            review = check(study, rows, home=home, site=site)
            review.scan.require_rows()
            for notice in review.notices:
                warnings[home.card.name, notice] = f"{home.card.name}: {notice}"
                log.warning("%s", warnings[home.card.name, notice])
            sessions.append(Session(review, functools.partial(warn, home.card.name)))
        except DataError as error:
            faults.append(f"{home.card.name}: {error}")
    if faults:
        raise DataError("\n".join(faults))
    return sessions


def _take_part(sessions: list[Session], url: str) -> None:
    """Each owner runs a real owner's loop, and gives way where that one would wait."""
    on_chain, announced = StudyContract(Node(url), sessions[0].study), 0
    waiting = {session: ChainChannel(on_chain, session.home, approval=True) for session in sessions}
    while waiting:
        for session, channel in list(waiting.items()):
            step = advance(session, channel)
            channel.require_answer()
            if isinstance(step, Done):
                del waiting[session]
            if step.round > announced:
                log.info("Round %d: %d owners encrypt and submit", announced := step.round, len(sessions))


def _pass_deadline(node: Node, study: Study) -> None:
    node.request("evm_increaseTime", study.terms.deadline - node.head().timestamp + 2)
    node.request("evm_mine")
