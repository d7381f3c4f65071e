"""CKKS through SEAL's own interface, with each value's level and scale tracked exactly."""

import math
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from veilfit.errors import VeilfitError
from veilfit.outsource import job
from veilfit.outsource.sigmoid import LEVELS
from veilfit.stats.arrays import Floats

try:
    from tenseal import sealapi
except ImportError:
    raise VeilfitError("CKKS needs TenSEAL. Install veilfit with its extra: pip install '.[outsource]'") from None

Ciphertext = Any

# The ring's degree and the primes' bits. SEAL refuses any choice below 128-bit security.
_LINEAR_PARAMETERS = (8192, [60, 50, 60])
_SIGMOID_PARAMETERS = (16384, [50, *[36] * LEVELS, 60])
# Keys for every fourth power of two only: half the keys, for half as many rotations again.
_RADIX = 4


class Scheme:
    """The public side: parameters that follow from the manifest, and arithmetic."""

    def __init__(self, manifest: job.Manifest) -> None:
        self.degree, bits = _SIGMOID_PARAMETERS if manifest.degree else _LINEAR_PARAMETERS
        parameters = sealapi.EncryptionParameters(sealapi.SCHEME_TYPE.CKKS)
        parameters.set_poly_modulus_degree(self.degree)
        parameters.set_coeff_modulus(sealapi.CoeffModulus.Create(self.degree, bits))
        self.context = sealapi.SEALContext(parameters, True, sealapi.SEC_LEVEL_TYPE.TC128)
        self.primes = [prime.value() for prime in parameters.coeff_modulus()]
        self.scale = 2.0 ** bits[1]
        self.encoder, self.evaluator = sealapi.CKKSEncoder(self.context), sealapi.Evaluator(self.context)
        self.period = min(1 << (manifest.rows - 1).bit_length(), self.degree // 2)
        """Rows to a ciphertext. Fewer than its slots are repeated to fill it."""
        self.blocks = math.ceil(manifest.rows / self.period)
        self.strides = [_RADIX**k for k in range(self.period.bit_length()) if _RADIX**k < self.period]
        self.relin_keys: Any = None
        self.galois_keys: Any = None

    def load(self, kind: str, folder: Path, name: str) -> Any:
        polynomials = 2 * len(self.primes) * (1 if kind == "Ciphertext" else len(self.primes) * len(self.strides))
        path, loaded = job.member(folder, name, 9 * self.degree * polynomials), getattr(sealapi, kind)()
        try:
            loaded.load(self.context, str(path))
        except (ValueError, RuntimeError, IndexError, MemoryError):
            raise job.damaged(path) from None
        return loaded

    def add(self, a: Ciphertext, b: Ciphertext) -> Ciphertext:
        return self._apply("add", *self._level(a, b))

    def sum_of_products(self, pairs: Iterable[tuple[Ciphertext, Ciphertext]]) -> Ciphertext:
        """Not yet rescaled. One relinearisation serves the whole sum."""
        total = None
        for a, b in pairs:
            product = self._apply("multiply", *self._level(a, b))
            total = product if total is None else self.add(total, product)
        return self._apply("relinearize", total, self.relin_keys)

    def times(self, a: Ciphertext, b: Ciphertext) -> Ciphertext:
        return self.rescaled(self.sum_of_products([(a, b)]))

    def rescaled(self, a: Ciphertext) -> Ciphertext:
        return self._apply("rescale_to_next", a)

    def plus_constant(self, a: Ciphertext, constant: float) -> Ciphertext:
        return self._apply("add_plain", a, self._constant(constant, a, a.scale))

    def times_constant(self, a: Ciphertext, constant: float, like: Ciphertext, scale: float) -> Ciphertext:
        """At the level below `like`'s, with the constant encoded at `scale`."""
        return self.rescaled(
            self._apply("multiply_plain", self._level(a, like)[0], self._constant(constant, like, scale))
        )

    def total(self, a: Ciphertext) -> Ciphertext:
        """The sum over a block's rows, in every slot."""
        for stride in self.strides:
            turned = a
            for _ in range(min(_RADIX, self.period // stride) - 1):
                turned = self._apply("rotate_vector", turned, stride, self.galois_keys)
                a = self.add(a, turned)
        return a

    def _level(self, a: Ciphertext, b: Ciphertext) -> tuple[Ciphertext, Ciphertext]:
        if a.coeff_modulus_size() > b.coeff_modulus_size():
            return self._apply("mod_switch_to", a, b.parms_id()), b
        return a, b if a.parms_id() == b.parms_id() else self._apply("mod_switch_to", b, a.parms_id())

    def _constant(self, value: float, like: Ciphertext, scale: float) -> Any:
        plain = sealapi.Plaintext()
        self.encoder.encode(value, like.parms_id(), scale, plain)
        return plain

    def _apply(self, operation: str, *operands: Any) -> Ciphertext:
        result = sealapi.Ciphertext()
        getattr(self.evaluator, operation)(*operands, result)
        return result


class Keyholder:
    """The client's side. SEAL reads and writes only files, so its key passes through `private`."""

    def __init__(self, scheme: Scheme, private: Path, secret: bytes | None = None) -> None:
        self.scheme = scheme
        with tempfile.TemporaryDirectory(dir=private) as folder:
            path = Path(folder, "key")
            if secret is None:
                sealapi.KeyGenerator(scheme.context).secret_key().save(str(path))
            else:
                path.write_bytes(secret)
            self.secret, self._key = path.read_bytes(), sealapi.SecretKey()
            self._key.load(scheme.context, str(path))

    def write_public_keys(self, folder: Path) -> None:
        scheme = self.scheme
        generator = sealapi.KeyGenerator(scheme.context, self._key)
        generator.create_relin_keys().save(str(folder / "relin.keys"))
        # sealapi reads positive numbers as Galois elements, and a rotation by k is the element 3^k.
        elements = [pow(3, stride, 2 * scheme.degree) for stride in scheme.strides]
        generator.create_galois_keys(elements).save(str(folder / "galois.keys"))

    def write_encrypted(self, values: Floats, path: Path) -> None:
        scheme, plain = self.scheme, sealapi.Plaintext()
        slots = np.resize(np.pad(values, (0, scheme.period - len(values))), scheme.degree // 2)
        scheme.encoder.encode(slots.tolist(), scheme.scale, plain)
        sealapi.Encryptor(scheme.context, self._key).encrypt_symmetric(plain).save(str(path))

    def read_number(self, folder: Path, name: str) -> float:
        scheme, plain = self.scheme, sealapi.Plaintext()
        try:
            sealapi.Decryptor(scheme.context, self._key).decrypt(scheme.load("Ciphertext", folder, name), plain)
            return float(np.mean(scheme.encoder.decode_double(plain)))
        except (ValueError, RuntimeError):
            raise job.damaged(folder / name) from None
