"""Finds events by the state that they changed, where an endpoint caps the range of a log query."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from veilfit.chain.contract import Contract, NoResult
from veilfit.chain.node import Refused

Entry = dict[str, Any]


@dataclass
class EventSearch:
    """Halves a range until the node takes it, and leaves out each half in which the state did not change."""

    contract: Contract
    topics: Callable[[Sequence[str]], Sequence[object]]
    """The filter for the events of these keys."""
    happened: Callable[[Sequence[str], str], Sequence[str]]
    """Those of these keys whose event is in this block or an earlier one."""
    _refused_span: int | None = None

    def entries(self, keys: Sequence[str], first: int, last: int) -> Iterator[Entry]:
        node, address = self.contract.node, self.contract.address
        if not keys or first > last:
            return
        if first < last and (self._refused_span is None or 2 * (last - first) < self._refused_span):
            query = {"address": address, "topics": self.topics(keys), "fromBlock": hex(first), "toBlock": hex(last)}
            try:
                reply = node.request("eth_getLogs", query)
            except Refused:
                self._refused_span = last - first + 1
            else:
                yield from (entry for entry in reply if isinstance(entry, dict)) if isinstance(reply, list) else ()
                return
        middle = (first + last) // 2
        early = self._happened_by(keys, middle) if first < last else None
        if early is None:
            yield from node.logs(address, self.topics(keys), first, last)
            return
        yield from self.entries([key for key in keys if key in early], first, middle)
        yield from self.entries([key for key in keys if key not in early], middle + 1, last)

    def _happened_by(self, keys: Sequence[str], block: int) -> set[str] | None:
        """None where the node has pruned that state."""
        try:
            return set(self.happened(keys, hex(block)))
        except NoResult:
            # The contract is younger than the block.
            return set()
        except Refused:
            return None
