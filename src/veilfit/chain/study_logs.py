"""One study's logs, wherever on the chain they are. Callers check each against a signature or the contract."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from veilfit.chain.contract import Contract, topic
from veilfit.chain.events import Entry, EventSearch
from veilfit.protocol.formats import from_hex, to_hex
from veilfit.protocol.signing import word
from veilfit.protocol.study import Study

SEATED, DECLINED = word(1), word(2)


class StudyLogs:
    """Each method is lazy: a caller that stops at what it needs spares the rest of the search."""

    def __init__(self, contract: Contract, study: Study) -> None:
        self.contract, self.study = contract, study

    def submitted(self, round_number: int, signers: Sequence[str]) -> Iterator[Entry]:
        return self._by_signer([topic("Submitted"), self.study.id, to_hex(word(round_number))], round_number, signers)

    def declined(self, signers: Sequence[str]) -> Iterator[Entry]:
        return self._by_signer([topic("Declined"), self.study.id], 1, signers)

    def closed(self) -> Iterator[Entry]:
        def happened(keys: Sequence[str], block: str) -> Sequence[str]:
            return keys if any(self.contract.call("closedSet", self.study.outline.digest, block=block)[0]) else ()

        return self._search(EventSearch(self.contract, lambda _: [topic("Closed"), self.study.id], happened), ["close"])

    def published(self) -> Iterator[Entry]:
        topics = [topic("Published"), self.study.id]
        for first, last in self._ranges():
            yield from self.contract.node.logs(self.contract.address, topics, first, last)

    def _by_signer(self, topics: list[str], round_number: int, signers: Sequence[str]) -> Iterator[Entry]:
        def happened(keys: Sequence[str], block: str) -> Sequence[str]:
            arguments = (self.study.outline.digest, round_number, [*map(from_hex, keys)])
            receipts = self.contract.call("receiptsOf", *arguments, block=block)[0]
            return [signer for signer, receipt in zip(keys, receipts, strict=False) if receipt > SEATED]

        search = EventSearch(self.contract, lambda keys: [*topics, [to_hex(word(signer)) for signer in keys]], happened)
        return self._search(search, signers)

    def _search(self, search: EventSearch, keys: Sequence[str]) -> Iterator[Entry]:
        for first, last in self._ranges():
            yield from search.entries(keys, first, last)

    def _ranges(self) -> Iterator[tuple[int, int]]:
        """A study that was published again on a new chain can be older there than its own first block."""
        first, head = self.study.terms.first_block, self.contract.node.number("eth_blockNumber")
        if first > head:
            yield 0, head
            return
        yield first, head
        if first and not self._was_opened_in_time:
            yield 0, first - 1

    @cached_property
    def _was_opened_in_time(self) -> bool:
        node, topics = self.contract.node, [topic("Opened"), self.study.id]
        blocks = (self.study.terms.first_block, node.number("eth_blockNumber"))
        return any(node.logs(self.contract.address, topics, *blocks))
