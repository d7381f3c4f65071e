"""One study on the contract. Whatever a node reports is checked against signatures before use."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError
from eth_utils.address import to_checksum_address

from veilfit.chain.capacity import Capacity
from veilfit.chain.contract import Contract, Reverted, calldata, naming_reverts
from veilfit.chain.node import Node, Refused
from veilfit.chain.refusals import Cause, cause_of
from veilfit.chain.study_logs import DECLINED, StudyLogs
from veilfit.chain.wallet import Wallet
from veilfit.errors import ChainError, StudyError, listing
from veilfit.protocol.formats import from_hex
from veilfit.protocol.provenance import Posted, Transaction
from veilfit.protocol.study import NO_INPUT, Decline, Page, Study, ascending
from veilfit.protocol.submission import Submission

__all__ = ["DECLINED", "StudyContract", "is_digest"]

log = logging.getLogger("veilfit")

# At Osaka prices a product takes under 60,000 gas with its calldata, which suits most nodes.
_PRODUCTS_PER_CALL = 200
_SIGNERS_PER_QUERY = (250, 16, 1)


class State(NamedTuple):
    bound: int
    sizes: int
    words: int
    rounds: int
    owners: int
    received: int
    quorum: int
    deadline: int
    published: bool


def is_digest(receipt: bytes) -> bool:
    return receipt > DECLINED


class StudyContract:
    def __init__(self, node: Node, study: Study) -> None:
        if node.chain_id != study.terms.chain_id:
            raise ChainError(
                f"The study is on chain {study.terms.chain_id}, but the node at {node.name} serves chain "
                f"{node.chain_id}. Point --rpc at the study's chain."
            )
        self.node, self.study, self.id = node, study, study.outline.digest
        self.contract = Contract(node, study.terms.contract)
        self.logs, self.capacity = StudyLogs(self.contract, study), Capacity(node, study.terms.researcher.address)
        self._last_fetched: dict[tuple[str, bytes], Posted] = {}

    def state(self) -> State:
        return State(*self.contract.call("states", self.id))

    def require_published(self) -> State:
        state = self.state()
        if not state.published:
            raise Reverted("NotPublished" if state.words else "UnknownStudy")
        return state

    def closed_set(self) -> bytes | None:
        included: bytes = self.contract.call("closedSet", self.id)[0]
        return None if included == NO_INPUT else included

    def receipts(self, round_number: int, signers: Sequence[str] | None = None) -> dict[str, bytes]:
        signers = list(self.study.signers(round_number)) if signers is None else signers
        try:
            receipts = self.contract.call("receiptsOf", self.id, round_number, [*map(from_hex, signers)])[0]
        except Refused as refusal:
            half = _halved(len(signers), refusal)
            return self.receipts(round_number, signers[:half]) | self.receipts(round_number, signers[half:])
        if len(receipts) != len(signers):
            raise ChainError(f"The node at {self.node.name} does not answer as the contract would. Use another --rpc.")
        return dict(zip(signers, receipts, strict=True))

    def receipt(self, round_number: int, signer: str) -> bytes:
        return self.receipts(round_number, [signer])[signer]

    def is_past_deadline(self) -> bool:
        return bool(self.study.terms.deadline and self.node.head().timestamp > self.study.terms.deadline)

    def has_roomy_pages(self) -> bool:
        """The first page is the fullest, and carries the terms too."""
        with naming_reverts():
            return self.capacity.is_roomy(self.contract.address, calldata("open", *self._opening()))

    def publish(self, wallet: Wallet) -> Iterator[Transaction]:
        """Opens the study, or goes on from the page at which an earlier run stopped."""
        outline = self.study.outline
        hashes = [page.hash for page in outline.pages]

        def pages_in() -> int:
            following = self.contract.call("nextPage", self.id)[0]
            return hashes.index(following) if following in hashes else len(hashes) * self.state().published

        for number, page in enumerate(outline.pages):
            step = ("publish", self.id, page) if number else ("open", *self._opening())
            if len(hashes) > 1:
                log.info("Publishing part %d of %d", number + 1, len(hashes))
            if mined := self.contract.send(wallet, lambda: pages_in() > number, *step):  # noqa: B023
                yield mined

    def publications(self) -> list[Transaction]:
        """The transactions that carried the study's pages, as far as the node still knows them."""
        entries = islice(self.logs.published(), len(self.study.outline.pages))
        hashes = dict.fromkeys(str(entry.get("transactionHash")) for entry in entries)
        receipts = {sent: self.node.receipt(sent) for sent in hashes if _is_hex(sent, 32)}
        return [Transaction(hash=sent, gas=receipt["gasUsed"]) for sent, receipt in receipts.items() if receipt]

    def submit(self, wallet: Wallet, submission: Submission) -> Transaction | None:
        fields = (
            self.id,
            submission.round,
            submission.input,
            submission.ciphertexts,
            *_halves(submission.signature),
        )
        return self.contract.send(wallet, lambda: self.holds([submission]), "submit", *fields)

    def relay(self, wallet: Wallet, submissions: Sequence[Submission]) -> Iterator[Transaction]:
        """Sends submissions of one round, in batches that the chain has room for."""
        modulus = self.study.terms.modulus
        # Each submission brings 224 bytes of signature, input and offsets, and the call 164 of its own.
        size = max((self.capacity.data_bytes - len(modulus) - 164) // (len(submissions[0].ciphertexts) + 224), 1)
        while batch := submissions[:size]:
            fields = [(reply.round, reply.input, reply.ciphertexts, _halves(reply.signature)) for reply in batch]
            step = ("submitMany", self.id, fields, modulus)
            with naming_reverts():
                if len(batch) > 1 and not self.capacity.is_roomy(self.contract.address, calldata(*step)):
                    size = len(batch) // 2
                    continue
            try:
                mined = self.contract.send(wallet, lambda: self.holds(batch), *step)
            except Refused as refusal:
                size = _halved(len(batch), refusal)
                continue
            submissions = submissions[size:]
            if mined:
                yield mined

    def holds(self, submissions: Sequence[Submission]) -> bool:
        receipts = self.receipts(submissions[0].round, [submission.signer for submission in submissions])
        return all(receipts[submission.signer] == submission.digest(self.study) for submission in submissions)

    def decline(self, wallet: Wallet, decline: Decline) -> Transaction | None:
        step = ("decline", self.id, _halves(decline.signature))
        return self.contract.send(wallet, lambda: self.receipt(1, decline.signer or "") == DECLINED, *step)

    def close(self, wallet: Wallet, included: Sequence[str]) -> Transaction | None:
        return self.contract.send(wallet, lambda: bool(self.closed_set()), "close", self.id, ascending(included))

    def fetch(self, round_number: int, receipts: Mapping[str, bytes], known: Sequence[Posted] = ()) -> list[Posted]:
        """The submissions behind these receipts, from `known` where possible and otherwise from logs."""
        wanted = {signer: receipt for signer, receipt in receipts.items() if is_digest(receipt)}
        posts = {
            signer: post for (signer, receipt), post in self._last_fetched.items() if wanted.get(signer) == receipt
        }
        posts |= {post.submission.signer: post for post in known if self._is_wanted(post.submission, wanted)}
        # Some endpoints cut long results short, or refuse them, so what is left is asked for in smaller groups.
        for size in _SIGNERS_PER_QUERY:
            refusal = None
            while group := [signer for signer in wanted if signer not in posts][:size]:
                try:
                    more = self._from_logs(round_number, {signer: wanted[signer] for signer in group})
                except Refused as error:
                    more, refusal = {}, error
                if not more:
                    break
                posts |= more
        if absent := [signer for signer in wanted if signer not in posts]:
            names = listing(self.study.signers(round_number)[signer].name for signer in absent)
            raise self._without_logs(f"The contract holds round {round_number} from {names}", refusal)
        # A rehearsal's owners all ask for the same round.
        self._last_fetched = {(signer, receipt): posts[signer] for signer, receipt in wanted.items()}
        return [posts[signer] for signer in wanted]

    def declines(self) -> list[Decline]:
        signers = [signer for signer, receipt in self.receipts(1).items() if receipt == DECLINED]
        declines: dict[str, Decline] = {}
        for entry in self.logs.declined(signers) if signers else ():
            if _is_hex(signature := str(entry.get("data")), 64):
                decline = self.study.decline_with(from_hex(signature))
                if decline.signer in signers:
                    declines[signature] = decline
            if len(declines) == len(signers):
                break
        return [declines[signature] for signature in sorted(declines)]

    def was_touched_by(self, transaction: str) -> bool:
        receipt = self.node.request("eth_getTransactionReceipt", transaction)
        with self.node.asking():
            entries = receipt["logs"] if receipt else []
            ours = [entry for entry in entries if entry["address"].lower() == self.contract.address.lower()]
            return any(self.study.id in entry["topics"] for entry in ours)

    def aggregate(self, submissions: Sequence[Submission]) -> bytes:
        """The contract's product mod n² of these submissions, by free calls."""
        product = b""
        for round_number in sorted({submission.round for submission in submissions}):
            by_signer = {sent.signer: sent for sent in submissions if sent.round == round_number}
            signers = ascending(by_signer)
            size = max(_PRODUCTS_PER_CALL // self.study.packing(round_number).size - 1, 1)
            while part := signers[:size]:
                ciphertexts = [by_signer[signer].ciphertexts for signer in part]
                chunk = (round_number, by_signer[part[0]].input, part, ciphertexts)
                try:
                    product = self.contract.call("aggregate", self.id, self.study.terms.modulus, chunk, product)[0]
                except Refused as refusal:
                    size = _halved(len(part), refusal)
                else:
                    signers = signers[size:]
        return product

    def _opening(self) -> tuple[object, object, Page]:
        terms, outline = self.study.terms, self.study.outline
        guardians = [card.address for card in terms.guardians]
        schedule = (outline.sizes, outline.schedule.rounds, terms.quorum, terms.deadline)
        fields = (terms.researcher.address, terms.modulus, *schedule, guardians, outline.pages[0].hash)
        return fields, _halves(self.study.signature), outline.pages[0]

    def _is_wanted(self, submission: Submission, wanted: Mapping[str, bytes]) -> bool:
        return wanted.get(submission.signer) == submission.digest(self.study)

    def _without_logs(self, held: str, refusal: Refused | None) -> ChainError:
        if refusal is None:
            return ChainError(
                f"{held}, but the node at {self.node.name} has no true log of it. It may be behind or have pruned its "
                "logs. Try again, or use another --rpc."
            )
        cause = "has pruned its logs" if "prun" in str(refusal).lower() else "would not search its logs"
        return ChainError(f"{held}, but the node {cause}. {refusal}")

    def _from_logs(self, round_number: int, wanted: Mapping[str, bytes]) -> dict[str, Posted]:
        posts = {}
        for entry in self.logs.submitted(round_number, list(wanted)):
            if (posted := self._posted(round_number, entry)) and self._is_wanted(posted.submission, wanted):
                posts[posted.submission.signer] = posted
            if len(posts) == len(wanted):
                break
        return posts

    def _posted(self, round_number: int, entry: dict[str, Any]) -> Posted | None:
        """None for a log that is not a signed submission of this study."""
        try:
            round_input, r, s, ciphertexts = decode(["bytes32"] * 3 + ["bytes"], from_hex(entry["data"]))
            submission = Submission(
                study=self.study.id,
                round=round_number,
                input=round_input,
                signer=to_checksum_address(from_hex(entry["topics"][3])[12:]),
                ciphertexts=ciphertexts,
                signature=r + s,
            )
            submission.check(self.study)
            return Posted(submission=submission, transaction=entry["transactionHash"])
        except (StudyError, DecodingError, ValueError, LookupError, TypeError, AttributeError):
            return None


def _halved(count: int, refusal: Refused) -> int:
    """Raises the refusal, unless half as many might pass."""
    if count < 2 or cause_of(refusal) is not Cause.TOO_LARGE:
        raise refusal
    return count // 2


def _halves(signature: bytes) -> tuple[bytes, bytes]:
    return signature[:32], signature[32:]


def _is_hex(text: str, length: int) -> bool:
    return bool(re.fullmatch(f"0x[0-9a-f]{{{2 * length}}}", text))
