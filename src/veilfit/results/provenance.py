"""What a study put on the chain, and what that cost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from veilfit.protocol.provenance import Posted, Transaction
from veilfit.protocol.study import RELEASE_ROUND, Study


class ChainStep(NamedTuple):
    name: str
    party: str
    transaction: str | None
    gas: int | None


def chain_steps(study: Study, opening: Sequence[Transaction], posted: Sequence[Posted]) -> list[ChainStep]:
    steps = [ChainStep("open", study.terms.researcher.name, sent.hash, sent.gas) for sent in opening]
    for post in posted:
        number = post.submission.round
        name = "release" if number == RELEASE_ROUND else f"round {number}"
        party = study.signers(number)[post.submission.signer]
        steps.append(ChainStep(name, party.name, post.transaction, post.gas))
    return steps


def gas_spent(opening: Sequence[Transaction], posted: Sequence[Posted]) -> dict[str, Any]:
    receipts: dict[tuple[str, str], list[int | None]] = {}
    for post in posted:
        action = "release" if post.submission.round == RELEASE_ROUND else "submit"
        receipts.setdefault((action, post.submission.signer), []).append(post.gas)
    spent: dict[str, Any] = {"open": sum(sent.gas for sent in opening)}
    for (action, _), amounts in receipts.items():
        total = None if None in amounts else sum(filter(None, amounts))
        spent.setdefault(action, []).append(total)
    return spent


def provenance_record(study: Study, opening: Sequence[Transaction], posted: Sequence[Posted]) -> dict[str, Any]:
    terms = study.terms
    return {
        "chain_id": terms.chain_id,
        "contract": terms.contract,
        "study": study.id,
        "researcher": {"name": terms.researcher.name, "address": terms.researcher.address},
        "open": [sent.hash for sent in opening],
        "submissions": [
            {"round": post.submission.round, "signer": post.submission.signer, "transaction": post.transaction}
            for post in posted
        ],
    }
