"""`decline` and `leave`: an owner's signed word that lets the others go on without it."""

from collections.abc import Iterable

from veilfit import files
from veilfit.errors import PrivacyError, StudyError
from veilfit.owner.ledger import LEAVE_ROUND, Entry, Ledger
from veilfit.owner.review import load_policy, require_owner, require_waived
from veilfit.owner.sending import connect
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.study import Decline, Study
from veilfit.safeguards.reuse import leaving_findings


def decline(
    study: Study | files.PathLike,
    *,
    home: HomeLike = None,
    rpc: str | None = None,
    output: files.PathLike | None = None,
) -> Decline:
    """Signs that this owner will never send the study any sums. After the screen, it can only go to a file."""
    study, home = files.load(Study, study), Home.of(home)
    require_owner(study, home)
    ledger = Ledger(home)
    first = ledger.entry(study, 1)
    round_number = 2 if first and first.kind == "screen" else 1
    connection = None if output or round_number > 1 else connect(study, home, rpc)
    if connection:
        connection.prepare(1)
    elif not output and not ledger.entry(study, round_number):
        raise StudyError(
            "This party has sent the screen, and the contract takes no decline after that. Add -o decline.json, and "
            "give that file to the researcher."
        )
    entry = Entry.now(study, kind="decline", round=round_number, message=study.decline(home.identity))
    with home.exclusively():
        message = ledger.record(entry).message
    if not isinstance(message, Decline):
        raise PrivacyError(
            "This party has signed sums for the study, and bytes that left count as disclosed, so it cannot decline. "
            "Run `veilfit submit` to finish. To let later studies go on without it, see `veilfit leave`."
        )
    if connection:
        connection.on_chain.decline(connection.wallet, message)
    elif output:
        files.write_new(output, message.to_json())
    return message


def leave(
    study: Study | files.PathLike,
    output: files.PathLike | None = None,
    *,
    home: HomeLike = None,
    waive: Iterable[str] = (),
) -> Decline:
    """Signs that this site's means may be worked out, by comparing a study that it was in with later ones."""
    study, home = files.load(Study, study), Home.of(home)
    require_owner(study, home)
    ledger, policy = Ledger(home), load_policy(None, home, waive)
    with_sums = [entry for entry in ledger.contributions() if entry.kind == "moments"]
    own = [sent for entry in with_sums if entry.study == study.id for sent in entry.contributions]
    if not own:
        raise StudyError("This party sent that study no sums. Run `veilfit decline`, which gives nothing away.")
    # The others take a leave for every study of the same data.
    sent = [old for entry in with_sums for old in entry.contributions if any(new.is_same_data(old) for new in own)]
    require_waived(leaving_findings(sent), policy)
    message = study.decline(home.identity, is_leave=True)
    with home.exclusively():
        ledger.record(Entry.now(study, kind="leave", round=LEAVE_ROUND, message=message, waivers=policy.waive))
    if output:
        files.write_new(output, message.to_json())
    return message
