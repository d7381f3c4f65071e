"""Standard Paillier (g = n + 1) through phe's raw calls, with ciphertexts as fixed-width bytes."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import gmpy2
import phe

from veilfit.cores import on_all_cores
from veilfit.errors import StudyError

KEY_BITS = (2048, 3072)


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

    def encrypt(self, plaintexts: Sequence[int]) -> bytes:
        return self.join(_on_all_cores(phe.PaillierPublicKey(self.n).raw_encrypt, plaintexts))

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

    def encrypt(self, plaintexts: Sequence[int]) -> bytes:
        """As the public key would, in under a third of the time, since the primes are known."""
        (p, q), public = self._primes, phe.PaillierPublicKey(self.public.n)
        lifting = gmpy2.invert(p * p, q * q) * p * p

        def encrypted(plaintext: int) -> int:
            # Mod p², the n-th powers are the p-th powers. So a random one mod n² comes from two of half the size.
            mod_p, mod_q = (gmpy2.powmod(1 + secrets.randbelow(prime - 1), prime, prime * prime) for prime in (p, q))
            return int(public.raw_encrypt(plaintext, r_value=1) * (mod_p + (mod_q - mod_p) * lifting) % public.nsquare)

        return self.public.join(_on_all_cores(encrypted, plaintexts))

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
