"""Secret randomness that a site can draw again after a restart."""

import hmac
import math

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray

from veilfit.stats.arrays import Floats

COUNT_SPREAD = 2
"""The standard deviation of the noise in a blurred count, over all sites but any one."""
MOST_COUNT_NOISE = 12
"""At one site. The chance of more is below 10⁻¹⁰."""


class SecretNoise:
    """Each label gives a ChaCha20 stream of its own. NumPy's generators are neither secret nor stable over releases."""

    def __init__(self, secret: bytes, context: bytes = b"") -> None:
        self._key = hmac.digest(secret, b"veilfit/noise" + context, "sha256")

    def uniform(self, label: str, count: int) -> Floats:
        """Strictly between 0 and 1."""
        key = hmac.digest(self._key, label.encode(), "sha256")
        stream = Cipher(algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(bytes(8 * count))
        return np.asarray(((np.frombuffer(stream, "<u8") >> np.uint64(12)).astype(np.float64) + 0.5) / 2**52)

    def normal(self, label: str, count: int) -> Floats:
        radii, angles = self.uniform(label, 2 * count).reshape(2, count)
        return np.asarray(np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * angles))

    def blur(self, label: str, count: int, owners: int) -> NDArray[np.int64]:
        """This site's share of the noise in that many counts: a difference of two Poisson draws, as the total is."""
        mean = COUNT_SPREAD**2 / 2 / max(owners - 1, 2)
        chances = [math.exp(-mean) * mean**k / math.factorial(k) for k in range(MOST_COUNT_NOISE)]
        added, taken = np.searchsorted(np.cumsum(chances), self.uniform(label, 2 * count)).reshape(2, count)
        return np.asarray(added - taken)
