"""EIP-712 digests of veilfit's flat messages, and ERC-2098 signatures over them.

eth-account encodes typed data too, and the tests compare with it. Importing it would double the
time of every offline command.
"""

from dataclasses import dataclass
from functools import cached_property

from eth_keys.datatypes import PrivateKey, Signature
from eth_keys.exceptions import BadSignature
from eth_utils.crypto import keccak
from eth_utils.exceptions import ValidationError

from veilfit.protocol.formats import from_hex

_HALF_CURVE_ORDER = 0x7FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF5D576E7357A4501DDFE92F46681B20A0


def word(value: int | str | bytes) -> bytes:
    """A number, an address or a hash as one ABI word."""
    if isinstance(value, int):
        return value.to_bytes(32)
    return (from_hex(value) if isinstance(value, str) else value).rjust(32, b"\0")


def hash_words(*values: int | str | bytes) -> bytes:
    return keccak(b"".join(map(word, values)))


@dataclass(frozen=True)
class Domain:
    """A card belongs to no chain. Everything else is signed for one contract on one chain."""

    chain_id: int | None = None
    contract: str = ""

    @cached_property
    def _separator(self) -> bytes:
        identity = (keccak(b"veilfit"), keccak(b"1"))
        if self.chain_id is None:
            return hash_words(keccak(b"EIP712Domain(string name,string version)"), *identity)
        kind = keccak(b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)")
        return hash_words(kind, *identity, self.chain_id, self.contract)

    def digest(self, kind: str, *fields: int | str | bytes) -> bytes:
        """Strings, byte strings and arrays must be passed as their hashes."""
        return keccak(b"\x19\x01" + self._separator + hash_words(keccak(text=kind), *fields))


def sign(key: PrivateKey, digest: bytes) -> bytes:
    signature = key.sign_msg_hash(digest)
    return word(signature.r) + word(signature.v << 255 | signature.s)


def signer(digest: bytes, signature: bytes) -> str | None:
    """The address that signed, by the same rules as the contract."""
    parity, s = divmod(int.from_bytes(signature[32:]), 2**255)
    if s > _HALF_CURVE_ORDER:
        return None
    try:
        key = Signature(vrs=(parity, int.from_bytes(signature[:32]), s)).recover_public_key_from_msg_hash(digest)
    except (BadSignature, ValidationError):
        return None
    return key.to_checksum_address()
