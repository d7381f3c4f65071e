"""Gradient descent on encrypted rows. The worker holds no secret key, and sees no decryption."""

import functools
import math
from pathlib import Path

import numpy as np

from veilfit.errors import StudyError
from veilfit.outsource import sigmoid
from veilfit.outsource.job import Manifest
from veilfit.outsource.problem import Problem
from veilfit.outsource.seal import Ciphertext, Keyholder, Scheme
from veilfit.stats.arrays import Floats

# The worker holds a logistic job in memory, at 2.6 MB a ciphertext.
MAX_LOGISTIC_CIPHERTEXTS = 600


def _scheme(manifest: Manifest) -> Scheme:
    scheme = Scheme(manifest)
    if manifest.degree and scheme.blocks * manifest.columns > MAX_LOGISTIC_CIPHERTEXTS:
        most = MAX_LOGISTIC_CIPHERTEXTS // manifest.columns * scheme.period
        raise StudyError(
            f"A logistic ckks job of this width holds at most {most:,} rows. Use --method rns, or fit locally."
        )
    return scheme


def _response_norm(problem: Problem) -> float:
    return float(np.linalg.norm(problem.y)) or 1.0


def expected(problem: Problem, manifest: Manifest) -> Floats | None:
    if not manifest.degree:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        position = sigmoid.descend(sigmoid.signed_rows(problem.whitened[0], problem.y), manifest.degree)
    return problem.unwhitened(4 * position)


def prepare(problem: Problem, manifest: Manifest, folder: Path, private: Path) -> bytes:
    scheme, q = _scheme(manifest), problem.whitened[0]
    keyholder = Keyholder(scheme, private)
    keyholder.write_public_keys(folder)
    rows = sigmoid.signed_rows(q, problem.y) if manifest.degree else np.c_[q, problem.y / _response_norm(problem)]
    for block in range(scheme.blocks):
        for j, column in enumerate(rows[block * scheme.period :][: scheme.period].T):
            keyholder.write_encrypted(column, folder / f"rows-{block}-{j}.ckks")
    return keyholder.secret


def solve(manifest: Manifest, folder: Path, answer: Path) -> None:
    scheme = _scheme(manifest)
    scheme.relin_keys = scheme.load("RelinKeys", folder, "relin.keys")
    scheme.galois_keys = scheme.load("GaloisKeys", folder, "galois.keys")

    def column(j: int) -> list[Ciphertext]:
        return [scheme.load("Ciphertext", folder, f"rows-{block}-{j}.ckks") for block in range(scheme.blocks)]

    try:
        if manifest.degree:
            position = _logistic(scheme, [column(j) for j in range(manifest.columns)], manifest.degree)
        else:
            # The gradient of ½‖y − Qb‖² is −Qᵀ(y − Qb). With Q orthonormal, one step from zero ends at the minimum.
            y = column(manifest.columns)
            position = [_dot(scheme, column(j), y) for j in range(manifest.columns)]
    except (ValueError, RuntimeError, IndexError) as error:
        raise StudyError(
            f"The job's ciphertexts and keys do not fit together ({error}). Ask for the job again."
        ) from None
    for j, coefficient in enumerate(position):
        coefficient.save(str(answer / f"coefficient-{j}.ckks"))


def recover(
    problem: Problem, manifest: Manifest, folder: Path, private: Path, secret: bytes
) -> tuple[Floats, list[str]]:
    keyholder = Keyholder(_scheme(manifest), private, secret)
    position = [keyholder.read_number(folder / "answer", f"coefficient-{j}.ckks") for j in range(manifest.columns)]
    return problem.unwhitened(np.array(position) * (4 if manifest.degree else _response_norm(problem))), []


def _dot(scheme: Scheme, a: list[Ciphertext], b: list[Ciphertext]) -> Ciphertext:
    # Rotating before the rescale keeps the noise of rotation out of the result.
    return scheme.rescaled(scheme.total(scheme.sum_of_products(zip(a, b, strict=True))))


def _logistic(scheme: Scheme, columns: list[list[Ciphertext]], degree: int) -> list[Ciphertext]:
    """`sigmoid.descend`, on ciphertexts."""
    leading, _, _ = sigmoid.factors(degree)
    position = first = [scheme.total(functools.reduce(scheme.add, column)) for column in columns]
    for _ in range(sigmoid.steps(degree)):
        margins = [
            scheme.rescaled(scheme.sum_of_products(zip(row, position, strict=True)))
            for row in zip(*columns, strict=True)
        ]
        factors = [_monic_factors(scheme, margin, degree) for margin in margins]
        # The leading coefficient goes onto the rows, at the scale that makes the step come out at the position's.
        primes = [scheme.primes[operand.coeff_modulus_size() - 1] for operand in (position[0], *factors[0])]
        scale = math.prod(primes) / math.prod(factor.scale for factor in factors[0])
        moved = []
        for column, start, current in zip(columns, first, position, strict=True):
            terms = [
                functools.reduce(scheme.times, own[:-1], scheme.times_constant(block, -leading, current, scale))
                for block, own in zip(column, factors, strict=True)
            ]
            step = _dot(scheme, terms, [own[-1] for own in factors])
            step.scale = scheme.scale
            moved.append(scheme.add(scheme.add(current, start), step))
        position = moved
    return position


def _monic_factors(scheme: Scheme, margin: Ciphertext, degree: int) -> list[Ciphertext]:
    """Each one level below the last."""
    _, shift, quadratic = sigmoid.factors(degree)
    square = scheme.times(margin, margin)
    factors = [margin, scheme.plus_constant(square, shift)]
    if quadratic:
        centred = scheme.plus_constant(square, quadratic[0])
        factors.append(scheme.plus_constant(scheme.times(centred, centred), quadratic[1]))
    return factors
