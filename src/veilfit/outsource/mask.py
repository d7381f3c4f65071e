"""Chen, Xiang, Lei and Chen's masking: the worker solves A·X·D against A·y. Both protocols leak."""

import secrets
from pathlib import Path

import numpy as np
from scipy import special

from veilfit.outsource import job
from veilfit.outsource.problem import Problem
from veilfit.stats.arrays import Floats

LEAKS = {
    1: "Protocol 1 shows the worker every correlation, t value and R².",
    2: "Protocol 2 can show the worker every cell.",
}


def _uniform(*shape: int) -> Floats:
    """Within (0, 1), from the system's generator."""
    words = np.frombuffer(secrets.token_bytes(8 * int(np.prod(shape))), np.uint64)
    return (((words >> np.uint64(12)) + 0.5) / 2**52).reshape(shape)


def _scales(count: int) -> Floats:
    return np.asarray(np.sign(_uniform(count) - 0.5) * 2 ** (16 * _uniform(count) - 8))


def _triangle(x: Floats, y: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.c_[x, y], mode="r"))


def masked(x: Floats, y: Floats, protocol: int) -> tuple[Floats, Floats, Floats]:
    """A·X·D, A·y, and D's diagonal."""
    diagonal = _scales(x.shape[1])
    if protocol == 2:
        signs = np.sign(_uniform(len(y)) - 0.5) * _scales(1)
        hidden = x * diagonal
        hidden *= signs[:, None]
        return hidden, y * signs, diagonal
    # A uniform rotation of [X y] = Q·R is a uniform frame times R, which spares a square matrix of the rows' size.
    triangle = _triangle(x, y)
    frame, upper = np.linalg.qr(special.ndtri(_uniform(len(y), len(triangle))))
    rotated = (frame * np.sign(upper.diagonal())) @ triangle
    return rotated[:, :-1] * diagonal, rotated[:, -1], diagonal


def least_squares(x: Floats, y: Floats) -> Floats:
    triangle = _triangle(x, y)
    return np.asarray(np.linalg.solve(triangle[: x.shape[1], :-1], triangle[: x.shape[1], -1]), np.float64)


def expected(problem: Problem, manifest: job.Manifest) -> None:
    return None


def prepare(problem: Problem, manifest: job.Manifest, folder: Path, private: Path) -> bytes:
    x, y, diagonal = masked(problem.x, problem.y, manifest.protocol or 1)
    job.write_floats(folder / "rows.f64", np.c_[x, y])
    return diagonal.astype("<f8").tobytes()


def solve(manifest: job.Manifest, folder: Path, answer: Path) -> None:
    rows = job.read_floats(folder, "rows.f64", manifest.rows * (manifest.columns + 1)).reshape(manifest.rows, -1)
    try:
        job.write_floats(answer / "coefficients.f64", least_squares(rows[:, :-1], rows[:, -1]))
    except np.linalg.LinAlgError:
        raise job.damaged(folder / "rows.f64") from None


def recover(
    problem: Problem, manifest: job.Manifest, folder: Path, private: Path, secret: bytes
) -> tuple[Floats, list[str]]:
    return job.read_floats(folder / "answer", "coefficients.f64", manifest.columns) * np.frombuffer(secret, "<f8"), []
