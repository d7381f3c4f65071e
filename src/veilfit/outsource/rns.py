"""Logistic training over residue channels, one to a worker.

With the sigmoid replaced by its tangent ½ + m/4, descent needs the rows only through XᵀX and Xᵀy,
and the workers compute those. A residue of a small number is that number, so each value first gains
a random multiple of 2^128, as in Asmuth and Bloom's secret sharing.
"""

import functools
import itertools
import math
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

import gmpy2
import numpy as np
from flint import fmpq_mat, fmpz_mat

from veilfit.errors import FitError, StudyError, listing
from veilfit.outsource import job
from veilfit.outsource.problem import Problem
from veilfit.stats.arrays import Floats
from veilfit.stats.sums import algebra

CHANNELS = 5
NEEDED = 3
WIDTH = 64
"""Bytes to a residue."""
SECRET_BITS = 128
# 96 bits more than a modulus leave one residue within 2^-96 of uniform.
BLIND_BITS = 8 * WIDTH + 96
_FRACTION_BITS = 60
_BLOCK_ROWS = 2048


@functools.cache
def modulus(channel: int) -> int:
    return int(gmpy2.prev_prime(modulus(channel - 1) if channel > 1 else 1 << 8 * WIDTH))


def channel_name(channel: int) -> str:
    return f"channel-{channel}"


def blinded(value: int) -> int:
    return value % (1 << SECRET_BITS) + (secrets.randbits(BLIND_BITS) << SECRET_BITS)


def expected(problem: Problem, manifest: job.Manifest) -> Floats:
    return problem.unwhitened(problem.whitened[0].T @ (4 * problem.y - 2))


def _norms(problem: Problem) -> Floats:
    return np.asarray(np.linalg.norm(np.c_[problem.x, 4 * problem.y - 2], axis=0))


def prepare(problem: Problem, manifest: job.Manifest, folder: Path, private: Path) -> bytes:
    # Columns of unit length keep every sum of products within 2^120.
    scaled = np.rint(np.c_[problem.x, 4 * problem.y - 2] / _norms(problem) * 2.0**_FRACTION_BITS).astype(np.int64)
    channels = {channel: folder / channel_name(channel) for channel in range(1, CHANNELS + 1)}
    for channel, path in channels.items():
        path.mkdir()
        (path / job.MANIFEST).write_text(manifest.model_copy(update={"channel": channel}).to_json(), "utf-8")
    for start in range(0, len(scaled), _BLOCK_ROWS):
        values = [blinded(value) for value in scaled[start : start + _BLOCK_ROWS].ravel().tolist()]
        for channel, path in channels.items():
            with (path / "rows.rns").open("ab") as file:
                file.write(_residues(values, modulus(channel)))
    return b""


def solve(manifest: job.Manifest, folder: Path, answer: Path) -> None:
    """One channel."""
    size = manifest.columns + 1
    path, gram = job.member(folder, "rows.rns", manifest.rows * size * WIDTH), fmpz_mat(size, size)
    if path.stat().st_size != manifest.rows * size * WIDTH or not manifest.channel:
        raise job.damaged(path)
    with path.open("rb") as file:
        while raw := file.read(_BLOCK_ROWS * size * WIDTH):
            block = fmpz_mat(len(raw) // (size * WIDTH), size, _numbers(raw))
            gram += block.transpose() * block
    (answer / "gram.rns").write_bytes(_residues(map(int, gram.entries()), modulus(manifest.channel)))


def recover(
    problem: Problem, manifest: job.Manifest, folder: Path, private: Path, secret: bytes
) -> tuple[Floats, list[str]]:
    size, answers, everyone = manifest.columns + 1, {}, range(1, CHANNELS + 1)
    for channel in everyone:
        try:
            answers[channel] = _numbers(
                job.read_exactly(folder / channel_name(channel) / "answer", "gram.rns", size**2 * WIDTH)
            )
        except StudyError:
            continue
    # Four residues of a sum that three determine agree only if all four are right.
    bound = manifest.rows << 2 * (SECRET_BITS + BLIND_BITS)
    for chosen in itertools.chain(*(itertools.combinations(answers, count) for count in (CHANNELS, NEEDED + 1))):
        sums = combined([modulus(channel) for channel in chosen], [answers[channel] for channel in chosen])
        if max(sums) < bound:
            break
    else:
        absent = listing(channel_name(channel) for channel in everyone if channel not in answers)
        raise FitError(
            "The answer is rejected: more than one worker is wrong or has not answered"
            f"{f' (nothing from {absent})' if absent else ''}. Run `veilfit outsource solve` again, elsewhere."
        )
    half = 1 << SECRET_BITS - 1
    gram = fmpq_mat(size, size, [(total + half) % (2 * half) - half for total in sums])
    inner = range(manifest.columns)
    try:
        solution = algebra.floats(
            algebra.submatrix(gram, inner, inner).solve(algebra.submatrix(gram, inner, [size - 1]))
        )
    except ZeroDivisionError:
        raise FitError(
            "The answer is rejected: the workers' sums are not those of the rows. Use other workers."
        ) from None
    norms = _norms(problem)
    wrong = [channel_name(channel) for channel in everyone if channel not in chosen]
    return solution[:, 0] * norms[-1] / norms[:-1], wrong


def combined(moduli: Sequence[int], residues: Sequence[Sequence[int]]) -> list[int]:
    """The Chinese remainder theorem, entry by entry."""
    product = math.prod(moduli)
    weights = [product // prime * pow(product // prime, -1, prime) for prime in moduli]
    return [sum(map(int.__mul__, weights, entry)) % product for entry in zip(*residues, strict=True)]


def _residues(values: Iterable[int], prime: int) -> bytes:
    return b"".join((value % prime).to_bytes(WIDTH) for value in values)


def _numbers(raw: bytes) -> list[int]:
    return [int.from_bytes(raw[at : at + WIDTH]) for at in range(0, len(raw), WIDTH)]
