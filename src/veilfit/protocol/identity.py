"""A party's secret keys, and the public card that it hands to others."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from eth_keys.datatypes import PrivateKey
from eth_utils.crypto import keccak
from pydantic import ValidationError, model_validator

from veilfit.errors import StudyError
from veilfit.protocol import signing
from veilfit.protocol.formats import Address, Document, Key, Signature
from veilfit.records import Text

_SEAL = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_SEAL_LABEL = b"veilfit/1/study-key"


def _card_digest(name: str, address: str, key: bytes) -> bytes:
    kind = "Card(string name,address account,bytes32 key)"
    return signing.Domain().digest(kind, keccak(text=name), address, key)


class Card(Document):
    kind = "card"
    max_bytes = 8192

    name: Text
    address: Address
    key: Key
    """The X25519 public key."""
    signature: Signature

    @model_validator(mode="after")
    def _signed(self) -> Self:
        if signing.signer(_card_digest(self.name, self.address, self.key), self.signature) != self.address:
            raise ValueError(f"the signature on the card of {self.name!r} does not match")
        return self

    @property
    def label(self) -> str:
        return f"{self.name} ({self.address})"

    def seal(self, secret: bytes) -> bytes:
        """Encrypts to this card's holder."""
        try:
            return _SEAL.encrypt(secret, X25519PublicKey.from_public_bytes(self.key), _SEAL_LABEL)
        except ValueError:
            raise _weak_key(self) from None


@dataclass(frozen=True)
class Identity:
    account_key: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)
    exchange_key: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    @cached_property
    def address(self) -> str:
        return self._account.public_key.to_checksum_address()

    @cached_property
    def _account(self) -> PrivateKey:
        return PrivateKey(self.account_key)

    @cached_property
    def _exchange(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self.exchange_key)

    def card(self, name: str) -> Card:
        key = self._exchange.public_key().public_bytes_raw()
        try:
            signature = self.sign(_card_digest(name, self.address, key))
            return Card(name=name, address=self.address, key=key, signature=signature)
        except (ValidationError, UnicodeError):
            raise StudyError("A name must be one line of text, of 1 to 200 characters. Choose another.") from None

    def sign(self, digest: bytes) -> bytes:
        return signing.sign(self._account, digest)

    def shared_secret(self, other: Card) -> bytes:
        try:
            return self._exchange.exchange(X25519PublicKey.from_public_bytes(other.key))
        except ValueError:
            raise _weak_key(other) from None

    def unseal(self, sealed: bytes) -> bytes:
        try:
            return _SEAL.decrypt(sealed, self._exchange, _SEAL_LABEL)
        except (InvalidTag, ValueError):
            raise StudyError("The study's key was not sealed to this party. Ask for a new study.") from None


def _weak_key(card: Card) -> StudyError:
    return StudyError(f"The card of {card.label} holds a key that keeps no secret. Leave it out of the study.")
