"""`open`: a fresh key for a study, and its publication."""

import hashlib
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from veilfit import files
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

    Run again, it resumes an opening that was cut short, or the study that `output` already holds.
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
    opened = _earlier(home, node, attempt, output)
    if opened is None:
        if output:
            files.require_free(output)
        address = Contract(node, contract_address(home, node, contract)).address
        opened = _draw_up(described, home, node, address, owners, guardians)
        with home.exclusively():
            opened.save(home)
            home.note("opening", attempt, {"study": opened.study.id, "is_done": False})

    on_chain = StudyContract(node, opened.study)
    mined = list(on_chain.publish(Wallet(node, home.identity, home)))
    if mined or not opened.opening:
        opening = mined if len(mined) == len(opened.study.outline.pages) else on_chain.publications()
        opened.model_copy(update={"opening": tuple(opening)}).save(home)
    if output:
        files.write_new(output, opened.study.to_json())
    home.note("opening", attempt, {"study": opened.study.id, "is_done": True})
    return opened.study


def _now(node: Node) -> int:
    # An idle chain's last block is old, and a test chain's may be ahead.
    return max(node.head().timestamp, int(time.time()))


def _earlier(home: Home, node: Node, attempt: str, output: files.PathLike | None) -> OpenedStudy | None:
    if not (note := home.recall("opening", attempt)):
        return None
    opened = OpenedStudy.load(home, note["study"])
    terms, text = opened.study.terms, opened.study.to_json().encode()
    if output and Path(output).is_file() and files.read_bytes(output, len(text)) == text:
        if not is_deployed(node, terms.contract):
            raise ChainError(
                f"{output} holds this study, but the node at {node.name} does not show its contract, {terms.contract}. "
                "Check --rpc and run the command again. If the chain has really lost it, as a local node does when it "
                "stops, deploy again and open a new study under another file name."
            )
        return opened
    if note["is_done"] or 0 < terms.deadline <= _now(node) or not is_deployed(node, terms.contract):
        return None
    return opened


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
    return OpenedStudy(study=study, sealed_key=home.card.seal(key.prime))


def _declines(home: Home, node: Node, owners: Sequence[Card]) -> list[Decline]:
    """From this researcher's earlier studies on this chain whose roster held all these owners and more."""
    roster, found = {card.address for card in owners}, list[Decline]()
    for fields in home.recall_all("study").values():
        terms = fields["study"]["terms"]
        is_wider = roster < {card["address"] for card in terms["owners"]}
        if is_wider and terms["chain_id"] == node.chain_id and is_deployed(node, terms["contract"]):
            on_chain = StudyContract(node, OpenedStudy.model_validate(fields).study)
            found += [each for each in on_chain.declines() if each.signer not in roster]
    return found
