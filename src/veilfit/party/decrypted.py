"""The totals that a party has decrypted. Every command replays a study's rounds, and need not decrypt them again."""

import functools
import hashlib
from contextlib import suppress

from veilfit.errors import HomeError
from veilfit.party.home import Home
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.study import Study
from veilfit.protocol.transcript import Transcript


def remembering_transcript(study: Study, key: PrivateKey, home: Home) -> Transcript:
    return Transcript(study, key, functools.partial(_decrypted, study, key, home))


def owners_transcript(study: Study, home: Home) -> Transcript:
    """Only a study of several rounds gives owners its key."""
    sealed = study.terms.sealed_keys[list(study.owners).index(home.card.address)]
    return remembering_transcript(study, PrivateKey(study.outline.key, home.identity.unseal(sealed)), home)


def _decrypted(study: Study, key: PrivateKey, home: Home, ciphertexts: bytes) -> list[int]:
    """Sealed to the home's card, as the study's key is, so that a passphrase guards the totals too."""
    topic, digest = f"totals/{study.id}", hashlib.sha256(ciphertexts).hexdigest()
    width = key.public.width // 2
    if sealed := home.recall(topic, digest):
        known = home.identity.unseal(bytes.fromhex(sealed))
        return [int.from_bytes(known[at : at + width]) for at in range(0, len(known), width)]
    plaintexts = key.decrypt(ciphertexts)
    # A read-only copy of a home still gives its fits.
    with suppress(HomeError):
        home.note(topic, digest, home.card.seal(b"".join(plaintext.to_bytes(width) for plaintext in plaintexts)).hex())
    return plaintexts
