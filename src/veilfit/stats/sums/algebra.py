"""Linear algebra on exact Gram matrices, in ball arithmetic that settles every decision it makes."""

import copyreg
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat

from veilfit.stats.arrays import Floats

_PRECISIONS = (384, 1536, 6144, 24576)
_SETTLED_BITS = 100


def rational(value: Fraction | int) -> fmpq:
    return fmpq(value.numerator, value.denominator)


def fraction(value: fmpq) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def matrix(rows: Sequence[Sequence[Fraction]]) -> fmpq_mat:
    return fmpq_mat([[rational(value) for value in row] for row in rows]) if rows else fmpq_mat(0, 0)


def submatrix(source: fmpq_mat, rows: Sequence[int], columns: Sequence[int]) -> fmpq_mat:
    return fmpq_mat(len(rows), len(columns), [source[i, j] for i in rows for j in columns])


def floats(source: Any) -> Floats:
    """An exact or ball matrix, rounded to float64."""
    return np.array([float(entry) for entry in source.entries()]).reshape(source.nrows(), source.ncols())


def from_floats(source: Floats) -> fmpq_mat:
    """Exactly. A vector becomes a column."""
    rows, columns = len(source), source.shape[1] if source.ndim > 1 else 1
    return fmpq_mat(rows, columns, [fmpq(*value.as_integer_ratio()) for value in source.ravel().tolist()])


def nearest_floats(source: fmpq_mat) -> Floats:
    """Correctly rounded, so that every machine gets the same bits."""
    entries = [int(entry.p) / int(entry.q) for entry in source.entries()]
    return np.array(entries).reshape(source.nrows(), source.ncols())


def near_inverse_root(square: Fraction) -> Fraction:
    """A power of two near 1 / √square."""
    return Fraction(2) ** ((square.denominator.bit_length() - square.numerator.bit_length()) // 2)


def quadratic(gram: fmpq_mat, vector: Sequence[Fraction]) -> Fraction:
    row = matrix([vector])
    return fraction((row * gram * row.transpose())[0, 0]) if vector else Fraction(0)


def solve(gram: fmpq_mat, right: Sequence[Fraction], kept: Sequence[int]) -> list[Fraction]:
    """The exact solution on the kept columns, and zero for the rest."""
    solution = [Fraction(0)] * len(right)
    if kept:
        found = submatrix(gram, kept, kept).solve(matrix([[right[i]] for i in kept]))
        for i, value in zip(kept, found.entries(), strict=True):
            solution[i] = fraction(value)
    return solution


def centred(gram: fmpq_mat) -> fmpq_mat:
    """Removes from every column its projection on the first, which becomes zero."""
    first = submatrix(gram, [0], range(gram.ncols()))
    return gram - first.transpose() * first / gram[0, 0] if gram[0, 0] else gram


@dataclass(frozen=True)
class Basis:
    """The columns that are not aliased, made orthonormal."""

    kept: list[int]
    root: arb_mat
    """U, one row per column and one column per kept one. U·Uᵀ is the inverse on the kept columns."""
    precision: int

    def whiten(self, gram: fmpq_mat) -> Floats:
        """Uᵀ·gram·U, which float64 can hold even where `gram` is ill conditioned."""
        with ctx.workprec(self.precision):
            return floats(self.root.transpose() * arb_mat(gram) * self.root)

    def rounded_root(self, gram: fmpq_mat) -> Floats:
        """U on a fixed grid, which leaves no trace of the balls' last bits, so that every machine agrees."""
        steps = [float(near_inverse_root(fraction(gram[j, j]))) * 2.0**-52 for j in range(gram.nrows())]
        grid = np.array(steps).reshape(-1, 1)
        return np.asarray(np.rint(floats(self.root) / grid) * grid + 0.0)

    def leverages(self, rows: fmpq_mat) -> Floats:
        with ctx.workprec(self.precision):
            leverages: Floats = (floats(arb_mat(rows) * self.root) ** 2).sum(axis=1)
        return leverages


def orthonormalise(
    gram: fmpq_mat, squares: Sequence[Fraction] | None = None, among: Sequence[int] | None = None, digits: int = 14
) -> Basis:
    """Regresses each column x on those kept before it, and aliases it where the residual's norm is
    at most 10^-digits·(‖x‖ + Σ|bⱼ|‖xⱼ‖). At 14, that is the most that float64 rounding of the data leaves.

    `squares` gives ‖x‖² for a centred matrix, since rounding is relative to the uncentred values.
    """
    size = gram.nrows()
    lengths = [gram[i, i] for i in range(size)] if squares is None else list(map(rational, squares))
    candidates = [k for k in (range(size) if among is None else among) if gram[k, k] > 0]
    for precision in _PRECISIONS:
        with ctx.workprec(precision):
            norms = [arb(abs(length)).sqrt() for length in lengths]
            swept, kept, columns, settled = arb_mat(gram), list[int](), [], True
            for k in candidates:
                pivot, slopes = swept[k, k], [swept[j, k] for j in kept]
                noise = sum((abs(b) * norms[j] for j, b in zip(kept, slopes, strict=True)), norms[k]) / 10**digits
                if pivot > noise * noise and pivot.rel_accuracy_bits() > _SETTLED_BITS:
                    column, scale = [arb()] * size, pivot.rsqrt()
                    for j, slope in zip(kept, slopes, strict=True):
                        column[j] = -slope * scale
                    column[k] = scale
                    columns += column
                    swept = _sweep(swept, k)
                    kept.append(k)
                elif not pivot <= noise * noise:
                    settled = False
            if settled:
                break
    # A column still in doubt at the highest precision lies on the threshold, which aliases it.
    return Basis(kept, arb_mat(len(kept), size, columns).transpose(), precision)


def is_positive_semidefinite(gram: fmpq_mat, entry_error: Fraction, relative_error: Fraction = Fraction(0)) -> bool:
    """Whether some matrix within these errors of this one, entry by entry, could be a Gram matrix."""
    size = gram.nrows()
    padded = fmpq_mat(gram)
    for k in range(size):
        padded[k, k] += 2 * size * (rational(entry_error) + rational(relative_error) * gram[k, k])
    if _is_clearly_definite(padded):
        return True
    for precision in _PRECISIONS:
        with ctx.workprec(precision):
            swept = arb_mat(padded)
            for k in range(size):
                if swept[k, k] <= 0:
                    return False
                if not swept[k, k] > 0:
                    break
                swept = _sweep(swept, k)
            else:
                return True
    return False


def _is_clearly_definite(gram: fmpq_mat) -> bool:
    """By a margin far beyond float64's rounding, so that ball arithmetic would say the same."""
    with suppress(OverflowError), np.errstate(all="ignore"):
        rounded = nearest_floats(gram)
        scale = 1 / np.sqrt(rounded.diagonal())
        correlations = rounded * scale * scale[:, None]
        is_normal = np.isfinite(correlations).all() and (rounded.diagonal() > 1e-200).all()
        return bool(is_normal and (np.linalg.eigvalsh(correlations) > 1e-9).all())
    return False


def _sweep(source: arb_mat, k: int) -> arb_mat:
    """After sweeping a set of columns, each other column holds its regression on them and its pivot."""
    size = source.nrows()
    row = arb_mat(1, size, [source[k, j] for j in range(size)])
    scaled = row * (1 / source[k, k])
    result = source - row.transpose() * scaled
    for j in range(size):
        result[k, j] = result[j, k] = scaled[0, j]
    result[k, k] = -1 / source[k, k]
    return result


# flint's matrices do not pickle, and Dask's workers send theirs back.
copyreg.pickle(fmpq_mat, lambda source: (matrix, ([[*map(fraction, row)] for row in source.tolist()],)))
