"""One study on the contract. Whatever a node reports is checked against signatures before use."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError
from eth_utils.address import to_checksum_address

from veilfit.chain.contract import Contract, Reverted, topic
from veilfit.chain.node import Node, Refused
from veilfit.chain.wallet import Wallet
from veilfit.errors import ChainError, StudyError, listing
from veilfit.protocol.formats import from_hex, to_hex
from veilfit.protocol.provenance import Posted, Transaction
from veilfit.protocol.signing import word
from veilfit.protocol.study import MAX_SUBMISSION_BYTES, NO_INPUT, Decline, Study, ascending
from veilfit.protocol.submission import Submission

log = logging.getLogger("veilfit")

SEATED, DECLINED = word(1), word(2)
# At Osaka prices a product takes under 60,000 gas with its calldata, so a call stays within the cap.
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
        self._last_fetched: dict[tuple[str, bytes], Posted] = {}

    def state(self) -> State:
        return State(*self.contract.call("states", self.id))

    def require_published(self) -> State:
        state = self.state()
        if not state.published:
            raise Reverted("NotPublished" if state.words else "UnknownStudy")
        return state

    def closed_set(self, block: str = "latest") -> bytes | None:
        found: bytes = self.contract.call("closedSet", self.id, block=block)[0]
        return None if found == NO_INPUT else found

    def receipts(self, round_number: int, signers: Sequence[str] | None = None) -> dict[str, bytes]:
        signers = list(self.study.signers(round_number)) if signers is None else signers
        found = self.contract.call("receiptsOf", self.id, round_number, [*map(from_hex, signers)])[0]
        if len(found) != len(signers):
            raise ChainError(f"The node at {self.node.name} does not answer as the contract would. Use another --rpc.")
        return dict(zip(signers, found, strict=True))

    def receipt(self, round_number: int, signer: str) -> bytes:
        return self.receipts(round_number, [signer])[signer]

    def is_past_deadline(self) -> bool:
        return bool(self.study.terms.deadline and self.node.head().timestamp > self.study.terms.deadline)

    def publish(self, wallet: Wallet) -> Iterator[Transaction]:
        """Opens the study, or goes on from the page at which an earlier run stopped."""
        terms, outline = self.study.terms, self.study.outline
        guardians = [card.address for card in terms.guardians]
        schedule = (outline.sizes, outline.schedule.rounds, terms.quorum, terms.deadline)
        fields = (terms.researcher.address, terms.modulus, *schedule, guardians, outline.pages[0].hash)
        hashes = [page.hash for page in outline.pages]

        def pages_in() -> int:
            following = self.contract.call("nextPage", self.id)[0]
            return hashes.index(following) if following in hashes else len(hashes) * self.state().published

        for number, page in enumerate(outline.pages):
            step = ("publish", self.id, page) if number else ("open", fields, _halves(self.study.signature), page)
            if len(hashes) > 1:
                log.info("Publishing part %d of %d", number + 1, len(hashes))
            if mined := self.contract.send(wallet, lambda: pages_in() > number, *step):  # noqa: B023
                yield mined

    def publications(self) -> list[Transaction]:
        """The transactions that carried the study's pages, as far as the node still knows them."""
        hashes = dict.fromkeys(str(entry.get("transactionHash")) for entry in self._logs("Published"))
        receipts = {each: self.node.receipt(each) for each in hashes if _is_hex(each, 32)}
        return [Transaction(hash=each, gas=receipt["gasUsed"]) for each, receipt in receipts.items() if receipt]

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
        """Sends submissions of one round, in batches that fit a node's pool and the gas cap."""
        # Each submission brings 256 bytes of signature, input and offsets.
        size = max(MAX_SUBMISSION_BYTES // (len(submissions[0].ciphertexts) + 256), 1)
        for start in range(0, len(submissions), size):
            batch = submissions[start : start + size]
            fields = [(each.round, each.input, each.ciphertexts, _halves(each.signature)) for each in batch]
            step = ("submitMany", self.id, fields, self.study.terms.modulus)
            if mined := self.contract.send(wallet, lambda: self.holds(batch), *step):  # noqa: B023
                yield mined

    def holds(self, submissions: Sequence[Submission]) -> bool:
        receipts = self.receipts(submissions[0].round, [each.signer for each in submissions])
        return all(receipts[each.signer] == each.digest(self.study) for each in submissions)

    def decline(self, wallet: Wallet, decline: Decline) -> Transaction | None:
        step = ("decline", self.id, _halves(decline.signature))
        return self.contract.send(wallet, lambda: self.receipt(1, decline.signer or "") == DECLINED, *step)

    def close(self, wallet: Wallet, included: Sequence[str]) -> Transaction | None:
        return self.contract.send(wallet, lambda: bool(self.closed_set()), "close", self.id, ascending(included))

    def fetch(self, round_number: int, receipts: Mapping[str, bytes], known: Sequence[Posted] = ()) -> list[Posted]:
        """The submissions behind these receipts, from `known` where possible and otherwise from logs."""
        wanted = {signer: receipt for signer, receipt in receipts.items() if is_digest(receipt)}
        found = {
            signer: post for (signer, receipt), post in self._last_fetched.items() if wanted.get(signer) == receipt
        }
        found |= {post.submission.signer: post for post in known if self._is_wanted(post.submission, wanted)}
        # Some endpoints cut long results short, or refuse them, so what is left is asked for in smaller groups.
        for size in _SIGNERS_PER_QUERY:
            while group := [signer for signer in wanted if signer not in found][:size]:
                if not (more := self._from_logs(round_number, {signer: wanted[signer] for signer in group})):
                    break
                found |= more
        absent = [signer for signer in wanted if signer not in found]
        if absent:
            names = listing(self.study.signers(round_number)[signer].name for signer in absent)
            raise ChainError(
                f"The contract holds round {round_number} from {names}, but the node at {self.node.name} has no true "
                "log of it. It may be behind or have pruned its logs. Try again, or use another --rpc."
            )
        # A rehearsal's owners all ask for the same round.
        self._last_fetched = {(signer, receipt): found[signer] for signer, receipt in wanted.items()}
        return [found[signer] for signer in wanted]

    def declines(self) -> list[Decline]:
        receipts = self.receipts(1)
        entries = self._logs("Declined") if DECLINED in receipts.values() else iter(())
        signatures = {str(entry.get("data")) for entry in entries}
        found = [self.study.decline_with(from_hex(each)) for each in sorted(signatures) if _is_hex(each, 64)]
        return [each for each in found if receipts.get(each.signer or "") == DECLINED]

    def was_touched_by(self, transaction: str) -> bool:
        receipt = self.node.request("eth_getTransactionReceipt", transaction)
        with self.node.asking():
            logs = receipt["logs"] if receipt else []
            ours = [each for each in logs if each["address"].lower() == self.contract.address.lower()]
            return any(self.study.id in each["topics"] for each in ours)

    def aggregate(self, submissions: Sequence[Submission]) -> bytes:
        """The contract's product mod n² of these submissions, by free calls."""
        product = b""
        for round_number in sorted({each.round for each in submissions}):
            by_signer = {each.signer: each for each in submissions if each.round == round_number}
            signers = ascending(by_signer)
            size = max(_PRODUCTS_PER_CALL // self.study.packing(round_number).size - 1, 1)
            for start in range(0, len(signers), size):
                part = signers[start : start + size]
                chunk = (
                    round_number,
                    by_signer[part[0]].input,
                    part,
                    [by_signer[each].ciphertexts for each in part],
                )
                product = self.contract.call("aggregate", self.id, self.study.terms.modulus, chunk, product)[0]
        return product

    def _is_wanted(self, submission: Submission, wanted: Mapping[str, bytes]) -> bool:
        return wanted.get(submission.signer) == submission.digest(self.study)

    def _logs(self, event: str, *topics: object) -> Iterator[dict[str, Any]]:
        blocks = (self.study.terms.first_block, self.node.number("eth_blockNumber"))
        return self.node.logs(self.contract.address, [topic(event), self.study.id, *topics], *blocks)

    def _from_logs(self, round_number: int, wanted: Mapping[str, bytes]) -> dict[str, Posted]:
        found = {}
        with suppress(Refused):
            for entry in self._logs("Submitted", to_hex(word(round_number)), [to_hex(word(each)) for each in wanted]):
                if (posted := self._posted(round_number, entry)) and self._is_wanted(posted.submission, wanted):
                    found[posted.submission.signer] = posted
                if len(found) == len(wanted):
                    break
        return found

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


def _halves(signature: bytes) -> tuple[bytes, bytes]:
    return signature[:32], signature[32:]


def _is_hex(text: str, length: int) -> bool:
    return bool(re.fullmatch(f"0x[0-9a-f]{{{2 * length}}}", text))
