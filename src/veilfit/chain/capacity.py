"""How much one transaction may hold on a chain, and what a submission costs there. The node is asked for both."""

import hashlib
from functools import cached_property

from veilfit.chain.node import Node, Refused
from veilfit.chain.refusals import Cause, cause_of
from veilfit.errors import ChainError
from veilfit.protocol.formats import to_hex
from veilfit.protocol.study import Study

_POOL_BYTES = 128 * 1024
_ARBITRUM_BYTES = 95_000
_ARBITRUM_SYSTEM = "0x" + "64".zfill(40)
_ENVELOPE_BYTES = 200
"""A transaction's signature, fees and other fields."""
_SUBMIT_BYTES = 228
"""The calldata of `submit`, without its ciphertexts."""
_NO_CODE = to_hex(hashlib.sha256(b"veilfit: an address without code").digest()[:20])
# Creation code that reads 12 cold slots, and that fills a fresh one.
_READS = b"".join(bytes([0x60, slot, 0x54, 0x50]) for slot in range(1, 13))
_WRITE = bytes([0x60, 1, 0x60, 0, 0x55])
_WORK_PER_BYTE = 12
"""Logging, hashing and copying a byte of ciphertext, which no fork has repriced."""


def with_margin(estimate: int) -> int:
    return estimate * 6 // 5


def block_gas_limit(node: Node) -> int:
    block = node.request("eth_getBlockByNumber", "latest", False)
    with node.asking():
        return int(block["gasLimit"], 16)


class Capacity:
    def __init__(self, node: Node, payer: str) -> None:
        self.node, self.payer = node, payer
        self._estimates: dict[tuple[str | None, bytes], int] = {}

    @cached_property
    def data_bytes(self) -> int:
        # No method reports this limit. Every Arbitrum chain shows itself by a stub of code at ArbSys.
        is_arbitrum = self.node.data("eth_getCode", _ARBITRUM_SYSTEM, "latest") == b"\xfe"
        return (_ARBITRUM_BYTES if is_arbitrum else _POOL_BYTES) - _ENVELOPE_BYTES

    @cached_property
    def block_gas(self) -> int:
        return block_gas_limit(self.node)

    def is_roomy(self, to: str, data: bytes) -> bool:
        """Whether this call leaves half of a block free, so that it need not wait for an empty one."""
        return len(data) <= self.data_bytes and self._fits(to, data, self.block_gas // 2)

    def submission_gas(self, study: Study, round_number: int) -> int:
        """An upper bound. Nothing is signed before consent, so the node prices stand-ins for the data and the work."""
        size = _ciphertext_bytes(study, round_number)
        carrying = self._estimate(_NO_CODE, _noise(size + _SUBMIT_BYTES))
        # Round 1 overwrites a seat. The reads outweigh that, the contract's own reads and the signature's check.
        work = self._running(_READS if round_number == 1 else _READS + _WRITE)
        return with_margin(carrying) + work + _WORK_PER_BYTE * size

    def closing_gas(self, study: Study) -> int:
        """An upper bound, with every owner in the set."""
        carrying = self._estimate(_NO_CODE, _noise(_SUBMIT_BYTES))
        return with_margin(carrying + self._running(_READS + _WRITE) + self._closing_work(study))

    @property
    def transfer_gas(self) -> int:
        return with_margin(self._estimate(_NO_CODE, b""))

    def require_room_for(self, study: Study) -> None:
        """Submitting and closing cannot be split, so a study that could not finish here is not opened."""
        rounds = range(1, min(study.outline.schedule.rounds, 3) + 1)
        size = max(_ciphertext_bytes(study, number) for number in rounds) + _SUBMIT_BYTES
        if size > self.data_bytes or not self._fits(_NO_CODE, _noise(size), self.block_gas * 5 // 6):
            raise ChainError(
                f"A submission of {size:,} bytes does not fit in a transaction on chain {self.node.chain_id}, which "
                f"takes {self.data_bytes:,} bytes and {self.block_gas:,} gas at most. Declare `range` and `decimals` "
                "for the columns, use fewer terms, or choose another chain."
            )
        if study.guardians and self._closing_work(study) > self.block_gas:
            raise ChainError(
                f"Closing a round of {len(study.owners):,} owners may not fit in a block of {self.block_gas:,} gas on "
                f"chain {self.node.chain_id}. List fewer owners, or choose another chain."
            )

    def _closing_work(self, study: Study) -> int:
        # Closing costs each owner a cold read, and less than as much again in calldata, logs and checks.
        return len(study.owners) * self._running(_READS) // 6

    def _fits(self, to: str, data: bytes, gas: int) -> bool:
        try:
            return self._estimate(to, data) <= gas
        except Refused as refusal:
            if cause_of(refusal) is Cause.TOO_LARGE:
                return False
            raise

    def _running(self, code: bytes) -> int:
        return self._estimate(None, code) - self._estimate(None, b"\0")

    def _estimate(self, to: str | None, data: bytes) -> int:
        if (to, data) not in self._estimates:
            call = {"from": self.payer, "data": to_hex(data)} | ({"to": to} if to else {})
            self._estimates[to, data] = self.node.number("eth_estimateGas", call)
        return self._estimates[to, data]


def _ciphertext_bytes(study: Study, round_number: int) -> int:
    return study.packing(round_number).size * study.outline.key.width


def _noise(size: int) -> bytes:
    """Priced like ciphertexts: rollups cannot compress it, and it has no cheap zeros."""
    return hashlib.shake_128().digest(size).replace(b"\0", b"\1")
