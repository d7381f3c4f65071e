"""A party's secret keys at rest, under a passphrase or not, and standard keystores to import from."""

import secrets
import unicodedata
from typing import Annotated

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic import Field

from veilfit import files
from veilfit.errors import HomeError
from veilfit.protocol.formats import Blob, Document, parse_json
from veilfit.protocol.identity import Card, Identity

# Each key comes from a fresh salt and encrypts once, so the nonce can be fixed.
_NONCE = bytes(12)


def _cipher(passphrase: str, salt: bytes) -> ChaCha20Poly1305:
    secret = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    return ChaCha20Poly1305(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(secret))


class KeyFile(Document):
    kind = "keys"
    max_bytes = 16_384

    card: Card
    secret: Annotated[Blob, Field(repr=False, min_length=64, max_length=80)]
    salt: Blob | None = None
    """Present when `secret` is encrypted."""

    @classmethod
    def of(cls, identity: Identity, card: Card, passphrase: str | None) -> "KeyFile":
        secret = identity.account_key + identity.exchange_key
        if not passphrase:
            return cls(card=card, secret=secret)
        salt = secrets.token_bytes(16)
        return cls(card=card, secret=_cipher(passphrase, salt).encrypt(_NONCE, secret, None), salt=salt)

    def unlock(self, passphrase: str) -> Identity:
        try:
            secret = _cipher(passphrase, self.salt).decrypt(_NONCE, self.secret, None) if self.salt else self.secret
        except InvalidTag:
            raise HomeError("The passphrase is wrong. Try again; it cannot be recovered.") from None
        identity = Identity(secret[:32], secret[32:])
        if identity.card(self.card.name) != self.card:
            raise HomeError("The home's keys do not match its card. Restore the home from its backup.")
        return identity


def imported_account_key(keystore: files.PathLike, password: str) -> bytes:
    from eth_account import Account

    try:
        return bytes(Account.decrypt(parse_json(files.read_bytes(keystore, KeyFile.max_bytes)), password))
    except (ValueError, LookupError, TypeError, AttributeError, NotImplementedError):
        raise HomeError(f"Cannot open {keystore}: the password is wrong, or it is not a JSON keystore.") from None
