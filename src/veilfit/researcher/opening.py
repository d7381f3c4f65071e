"""`open`: a fresh key for a study, and its publication."""

import hashlib
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from veilfit import files
from veilfit.chain.clock import turn_back_before
from veilfit.chain.contract import Contract, is_deployed
from veilfit.chain.node import Node
from veilfit.chain.study_contract import StudyContract
from veilfit.chain.wallet import Wallet
from veilfit.errors import ChainError, StudyError
from veilfit.party.home import Home, HomeLike
from veilfit.party.setup import contract_address
from veilfit.protocol.formats import canonical, plain
from veilfit.protocol.identity import Card
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import MIN_OWNERS, Decline, Study, StudyDefinition
from veilfit.researcher.opened_study import OpenedStudy
from veilfit.researcher.study_file import StudyFile, StudySource

log = logging.getLogger("veilfit")

# A reorganisation can put a transaction in a block below the head that was seen before it.
_REORG_MARGIN = 128


def open_study(
    study: StudySource,
    output: files.PathLike | None = None,
    *,
    home: HomeLike = None,
    rpc: str | None = None,
    contract: str | None = None,
    owners: Sequence[Card | files.PathLike] | None = None,
    guardians: Sequence[Card | files.PathLike] | None = None,
) -> Study:
    """Publishes a study file, or a dict of the same keys. `owners` and `guardians` stand in for its paths.

    Run again, it resumes an opening that was cut short, or the study that `output` already holds, which it
    publishes again if the chain has lost it.
    """
    described, home = StudyFile.load(study).for_chain(), Home.of(home)
    owners, guardians = described.cards("owners", owners), described.cards("guardians", guardians)
    if len(owners) < MIN_OWNERS:
        raise StudyError(f"owners: a study needs at least {MIN_OWNERS} cards, and this has {len(owners)}. Add owners.")
    if home.card in owners:
        log.warning("Your own card is among the owners, so the study will wait for your data too.")
    spec = described.spec
    if not spec.has_rounds and not spec.shared_cohort and len({frozenset(model.columns) for model in spec.models}) > 1:
        log.warning(
            "With no screen, all models share the rows that are complete for every one of them. For each to use its "
            "own, set `screen = true`."
        )
    node = Node(rpc)

    # A remembered contract is no part of the request: a node's wrong answer could change it between two runs.
    cards = [plain(card) for card in (*owners, *guardians)]
    request = [repr(described.settings), cards, node.chain_id, (contract or "").lower()]
    attempt = hashlib.sha256(canonical(request)).hexdigest()
    note = home.recall("opening", attempt)
    opened = _earlier(home, node, note, output) if note else None
    if opened is None:
        if output:
            files.require_free(output)
        address = Contract(node, contract_address(home, node, contract)).address
        opened = _claim(home, attempt, note, _draw_up(described, home, node, address, owners, guardians))

    _publish(opened, home, node)
    if output:
        files.write_new(output, opened.study.to_json())
    with home.exclusively():
        if (note := home.recall("opening", attempt))["study"] == opened.study.id:
            home.note("opening", attempt, note | {"is_done": True})
    return opened.study


def _now(node: Node) -> int:
    # An idle chain's last block is old, and a test chain's may be ahead.
    return max(node.head().timestamp, int(time.time()))


def _study_ids(note: dict[str, Any] | None) -> list[str]:
    """Every study that one request has led to, the latest first."""
    return [note["study"], *note.get("earlier", ())] if note else []


def _earlier(home: Home, node: Node, note: dict[str, Any], output: files.PathLike | None) -> OpenedStudy | None:
    if output and Path(output).is_file():
        held = files.read_bytes(output, Study.max_bytes)
        for opened in (OpenedStudy.load(home, study_id) for study_id in _study_ids(note)):
            if opened.study.to_json().encode() != held:
                continue
            if not is_deployed(node, address := opened.study.terms.contract):
                raise ChainError(
                    f"{output} holds this study, but the node at {node.name} does not show its contract, {address}. "
                    "Check --rpc. If the chain was lost, run `veilfit deploy` from the home that first deployed it, "
                    "then this command again. If that gives another address, open a new study under another file name."
                )
            return opened
    opened = OpenedStudy.load(home, note["study"])
    terms = opened.study.terms
    if note["is_done"] or 0 < terms.deadline <= _now(node) or not is_deployed(node, terms.contract):
        return None
    return opened


def _claim(home: Home, attempt: str, seen: dict[str, Any] | None, drawn: OpenedStudy) -> OpenedStudy:
    """Of two commands that drew up the same request at once, both go on with the first one's study."""
    with home.exclusively():
        note = home.recall("opening", attempt)
        if _study_ids(note) != _study_ids(seen):
            return OpenedStudy.load(home, note["study"])
        drawn.save(home)
        home.note("opening", attempt, {"study": drawn.study.id, "is_done": False, "earlier": _study_ids(note)})
    return drawn


def _publish(opened: OpenedStudy, home: Home, node: Node) -> None:
    study, on_chain = opened.study, StudyContract(node, opened.study)
    if 0 < study.terms.deadline <= _now(node) and not on_chain.state().words:
        turn_back_before(on_chain.contract, study.terms.deadline)
    mined = list(on_chain.publish(Wallet(node, home.identity, home)))
    if mined and opened.opening:
        # The archive's transactions went with the chain, and a bundle must not cite them.
        for number, posted in home.archived(study).items():
            home.archive(study, number, [Posted(submission=post.submission) for post in posted])
    if mined or not opened.opening:
        opening = mined if len(mined) == len(study.outline.pages) else on_chain.publications()
        opened.model_copy(update={"opening": tuple(opening)}).save(home)


def _draw_up(
    described: StudyFile,
    home: Home,
    node: Node,
    address: str,
    owners: Sequence[Card],
    guardians: Sequence[Card],
) -> OpenedStudy:
    settings, key = described.settings, PrivateKey.generate(described.settings.key_bits)
    fields = {
        "title": settings.title,
        "spec": described.spec,
        "researcher": home.card,
        "owners": owners,
        "modulus": key.public.n.to_bytes(settings.key_bits // 8),
        "chain_id": node.chain_id,
        "contract": address,
        "first_block": max(node.number("eth_blockNumber") - _REORG_MARGIN, 0),
        "guardians": guardians,
        "quorum": settings.quorum or 0,
        "deadline": described.deadline(_now(node)),
        "sealed_keys": [card.seal(key.prime) for card in owners if described.spec.has_rounds],
        "declines": list(dict.fromkeys([*described.departures(), *_declines(home, node, owners)])),
    }
    study = Study.signed(files.validated(StudyDefinition, fields, "the study"), home.identity)
    return OpenedStudy(study=_sized_to_chain(study, home, node), sealed_key=home.card.seal(key.prime))


def _sized_to_chain(study: Study, home: Home, node: Node) -> Study:
    on_chain = StudyContract(node, study)
    on_chain.capacity.require_room_for(study)
    while (seats := len(study.outline.pages[0].owners)) > 1 and not on_chain.has_roomy_pages():
        study = Study.signed(study.terms.model_copy(update={"page_owners": seats // 2}), home.identity)
        on_chain = StudyContract(node, study)
    return study


def _declines(home: Home, node: Node, owners: Sequence[Card]) -> list[Decline]:
    """From this researcher's earlier studies on this chain whose roster held all these owners and more."""
    roster, declines = {card.address for card in owners}, list[Decline]()
    for fields in home.recall_all("study").values():
        terms = fields["study"]["terms"]
        is_wider = roster < {card["address"] for card in terms["owners"]}
        if is_wider and terms["chain_id"] == node.chain_id and is_deployed(node, terms["contract"]):
            on_chain = StudyContract(node, OpenedStudy.model_validate(fields).study)
            declines += [decline for decline in on_chain.declines() if decline.signer not in roster]
    return declines
