"""Format 1's fingerprints had no key. New data is compared with an old ledger by them."""

import hashlib

from veilfit.safeguards.fingerprint import Keying
from veilfit.stats.model.spec import Spec

UNKEYED = Keying(0, lambda text: hashlib.sha256(text).digest())


def can_compare(spec: Spec) -> bool:
    """Without a key, a study can give two levels the same hash, and so hide a recoding."""
    return all(len(set(UNKEYED.level_words(column))) == len(column.levels or ()) for column in spec.columns)
