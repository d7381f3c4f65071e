"""Whether the close of a quorum study is final. It reads headers and logs, since nodes prune old states."""

from typing import NamedTuple

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError

from veilfit.chain.node import Node, Refused
from veilfit.chain.study_logs import StudyLogs
from veilfit.errors import ChainError
from veilfit.protocol.formats import from_hex
from veilfit.protocol.submission import set_hash


class Close(NamedTuple):
    set_hash: bytes
    block: int
    block_hash: str

    def is_on_chain(self, node: Node) -> bool:
        header = node.request("eth_getBlockByNumber", hex(self.block), False)
        return isinstance(header, dict) and header.get("hash") == self.block_hash


def find_close(logs: StudyLogs) -> Close | None:
    for entry in logs.closed():
        try:
            (included,) = decode(["address[]"], from_hex(entry["data"]))
            close = Close(set_hash(included), int(entry["blockNumber"], 16), str(entry["blockHash"]))
        except (DecodingError, ValueError, LookupError, TypeError, AttributeError):
            continue
        if close.is_on_chain(logs.contract.node):
            return close
    return None


def final_block(node: Node, confirmations: int | None) -> int:
    # A development node mines only on demand, so its finalized block would never catch up.
    if confirmations is not None or node.is_development:
        return node.number("eth_blockNumber") - max(confirmations or 0, 0)
    try:
        header = node.request("eth_getBlockByNumber", "finalized", False)
    except Refused:
        header = None
    if not isinstance(header, dict):
        raise ChainError("This chain reports no finalized block. Say how deep is final with --confirmations.")
    with node.asking():
        return int(header["number"], 16)
