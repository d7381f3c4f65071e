"""`submit`: an owner's messages, sent to the chain or written for a relay."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from veilfit import files
from veilfit.chain.patience import waiting_at_most
from veilfit.data import sources
from veilfit.data.site import Site
from veilfit.errors import StudyError
from veilfit.owner.consent import Approval
from veilfit.owner.ledger import Ledger
from veilfit.owner.offline import FileChannel
from veilfit.owner.review import check, require_owner
from veilfit.owner.session import Refused, Session, advance
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.provenance import Transaction
from veilfit.protocol.study import Study
from veilfit.protocol.submission import RoundFile, Submission
from veilfit.safeguards.policy import Policy

if TYPE_CHECKING:
    from veilfit.owner.online import ChainChannel

log = logging.getLogger("veilfit")


@dataclass(frozen=True)
class Sent:
    rounds: int
    transactions: list[Transaction] = field(default_factory=list)
    """Those that this call paid for."""
    reply: Submission | None = field(default=None, repr=False)
    """What was written for a relay. None once the study needs no more."""
    own_effects: dict[str, float] = field(default_factory=dict)
    """Once the study is over, this site's random intercept in each model that has one for sites."""


def submit(
    study: Study | files.PathLike,
    data: sources.Data = None,
    *,
    consent: Approval = False,
    home: HomeLike = None,
    rpc: str | None = None,
    site: Site | files.PathLike | None = None,
    policy: Policy | files.PathLike | None = None,
    waive: Iterable[str] = (),
    dataset: str | None = None,
    record: files.PathLike | None = None,
    output: files.PathLike | None = None,
    after: RoundFile | files.PathLike | None = None,
    timeout: float | None = None,
) -> Sent:
    """Checks the data, asks for consent, and takes part until the study needs no more of this owner.

    `consent` is True, or a function that is shown the `Consent` and answers. With `output`, the
    round's reply is written there and no node is contacted; `after` is then the last round's file.
    With no `data`, the submission already signed for a one-round study is sent again.
    """
    study, home = files.load(Study, study), Home.of(home)
    require_owner(study, home)
    if data is None:
        return _send_again(study, home, rpc, output)
    review = check(study, data, home=home, site=site, policy=policy, waive=waive, dataset=dataset)
    session = Session(review)
    if isinstance(step := session.step, Refused):
        raise step.error
    if record and review.signed and not Path(record).exists():
        log.warning("Consent was given earlier, so no record is written now. `veilfit history` has the details.")
    if output is not None:
        channel = FileChannel(study, home, output, after, consent, record)
        return Sent(advance(session, channel).round, reply=channel.reply, own_effects=session.own_effects())
    if after is not None:
        raise StudyError("--after is for an owner with no network. Add -o reply.json, or leave it out.")
    with waiting_at_most(timeout):
        connection = connect(study, home, rpc, consent, record)
        return Sent(
            connection.follow(session, timeout).round, connection.transactions, own_effects=session.own_effects()
        )


def connect(
    study: Study, home: Home, rpc: str | None, consent: Approval = False, record: files.PathLike | None = None
) -> "ChainChannel":
    # web3 is slow to import, and an offline owner never needs it.
    from veilfit.owner.online import ChainChannel

    return ChainChannel.connect(study, home, rpc, consent, record)


def _send_again(study: Study, home: Home, rpc: str | None, output: files.PathLike | None) -> Sent:
    entry = Ledger(home).entry(study, 1)
    if not entry or study.terms.spec.has_rounds:
        raise StudyError("No data was given. Name the file that holds this site's rows.")
    if output:
        files.write_new(output, entry.submission.to_json())
        return Sent(1, reply=entry.submission)
    connection = connect(study, home, rpc)
    connection.send(entry.submission)
    return Sent(1, connection.transactions)
