"""One-time pads between an owner and a guardian, which cancel only in a complete total."""

from collections.abc import Iterable
from dataclasses import dataclass

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from veilfit.protocol.formats import from_hex
from veilfit.protocol.identity import Card, Identity

# Reducing 128 spare bits mod n leaves a bias below 2^-128.
_SPARE_BYTES = 16


@dataclass(frozen=True)
class Pads:
    """The pads of one round of one study."""

    context: bytes
    """From `Outline.pad_context`."""
    round: int
    input: bytes
    n: int
    size: int

    def stream(self, secret: bytes, owner: str, guardian: str) -> list[int]:
        # The order matters: were pad(i, g) equal to pad(g, i), each owner would cancel its own pads.
        label = self.context + bytes([self.round]) + self.input
        key = HKDF(SHA256(), 32, None, label + from_hex(owner) + from_hex(guardian)).derive(secret)
        width = self.n.bit_length() // 8 + _SPARE_BYTES
        cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor()
        return [int.from_bytes(cipher.update(bytes(width))) for _ in range(self.size)]

    def net(self, me: Identity, guardians: Iterable[Card] = (), owners: Iterable[Card] = ()) -> list[int]:
        """What `me` adds as an owner for these guardians, less what it subtracts as these owners' guardian."""
        total = [0] * self.size
        roles: dict[Card, list[int]] = {}
        for sign, cards in ((1, guardians), (-1, owners)):
            for card in cards:
                if card.address != me.address:
                    roles.setdefault(card, []).append(sign)
        for card, signs in roles.items():
            secret = me.shared_secret(card)
            for sign in signs:
                pair = (me.address, card.address)[::sign]
                total = [sum_ + sign * pad for sum_, pad in zip(total, self.stream(secret, *pair), strict=True)]
        return [each % self.n for each in total]
