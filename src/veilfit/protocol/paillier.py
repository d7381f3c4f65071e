"""Standard Paillier (g = n + 1) through phe's raw calls, with ciphertexts as fixed-width bytes."""

import itertools
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import gmpy2
import phe

from veilfit.cores import on_all_cores
from veilfit.errors import StudyError

KEY_BITS = (2048, 3072)
_LOT = 5
"""Powers to a task. Fewer would wait for the interpreter's lock, and more would leave cores idle."""


@dataclass(frozen=True)
class PublicKey:
    n: int

    @property
    def width(self) -> int:
        """Bytes per ciphertext."""
        return self.n.bit_length() // 4

    def split(self, ciphertexts: bytes) -> list[int]:
        width = self.width
        return [int.from_bytes(ciphertexts[at : at + width]) for at in range(0, len(ciphertexts), width)]

    def join(self, ciphertexts: Iterable[int]) -> bytes:
        return b"".join(int(ciphertext).to_bytes(self.width) for ciphertext in ciphertexts)

    def encrypt(self, plaintexts: Sequence[int], blindings: Sequence[int] | None = None) -> bytes:
        """`blindings` are from `PrivateKey.blindings`, and must never be used again."""
        key = phe.PaillierPublicKey(self.n)
        if blindings is None:
            return self.join(_on_all_cores(key.raw_encrypt, plaintexts))
        pairs = zip(plaintexts, blindings, strict=True)
        return self.join(gmpy2.mpz(blinding) * key.raw_encrypt(plain, 1) % key.nsquare for plain, blinding in pairs)

    def multiply(self, submissions: Sequence[bytes]) -> bytes:
        """What the contract's `aggregate` computes."""
        square = gmpy2.mpz(self.n) ** 2
        product = self.split(submissions[0])
        for each in submissions[1:]:
            product = [gmpy2.mpz(a) * b % square for a, b in zip(product, self.split(each), strict=True)]
        return self.join(product)


@dataclass(frozen=True)
class PrivateKey:
    public: PublicKey
    prime: bytes = field(repr=False)
    """One factor of n."""

    def __post_init__(self) -> None:
        p, n = int.from_bytes(self.prime), self.public.n
        if not (1 < p < n and n % p == 0 and p * p != n and gmpy2.is_prime(p) and gmpy2.is_prime(n // p)):
            raise StudyError("The study's private key does not match its public key. Ask its maker for it again.")

    @classmethod
    def generate(cls, bits: int) -> "PrivateKey":
        public, private = phe.generate_paillier_keypair(n_length=bits)
        return cls(PublicKey(public.n), private.p.to_bytes(bits // 16))

    def blindings(self, count: int) -> list[int]:
        """Random n-th powers mod n², which are the costly part of encrypting. With the primes they cost a third."""

        def random_powers(lot: tuple[int, int]) -> list[gmpy2.mpz]:
            # Mod p², the n-th powers are the p-th powers. This call lets go of the interpreter's lock.
            prime, size = lot
            bases = [1 + secrets.randbelow(prime - 1) for _ in range(size)]
            return list(gmpy2.powmod_base_list(bases, prime, prime * prime))

        (p, q), sizes = self._primes, [min(count - start, _LOT) for start in range(0, count, _LOT)]
        powers = list(itertools.chain(*on_all_cores(random_powers, list(itertools.product((p, q), sizes)))))
        lifting, halves = gmpy2.invert(p * p, q * q), zip(powers[:count], powers[count:], strict=True)
        return [int(mod_p + (mod_q - mod_p) * lifting % (q * q) * p * p) for mod_p, mod_q in halves]

    def decrypt(self, ciphertexts: bytes) -> list[int]:
        return _on_all_cores(self._key.raw_decrypt, self.public.split(ciphertexts))

    @cached_property
    def _primes(self) -> tuple[int, int]:
        return int.from_bytes(self.prime), self.public.n // int.from_bytes(self.prime)

    @cached_property
    def _key(self) -> phe.PaillierPrivateKey:
        return phe.PaillierPrivateKey(phe.PaillierPublicKey(self.public.n), *self._primes)


def _on_all_cores(function: Callable[[int], int], items: Sequence[int]) -> list[int]:
    def without_lock(item: int) -> int:
        with gmpy2.context(allow_release_gil=True):
            return function(item)

    return on_all_cores(without_lock, items)
