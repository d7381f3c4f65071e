"""Gradient steps with a polynomial for the sigmoid, in the clear: what the CKKS worker computes unseen."""

import functools

import numpy as np
from numpy.polynomial import Legendre, Polynomial, legendre

from veilfit.stats.arrays import Floats

REACH = 8
"""The polynomial fits the sigmoid for margins within this distance of zero."""
LEVELS = 9
"""The multiplicative depth that the logistic parameters allow."""


@functools.cache
def odd_polynomial(degree: int) -> Polynomial:
    """The least-squares fit of 2σ(8u) − 1 on [−1, 1], which is its Legendre series cut short."""
    nodes, weights = legendre.leggauss(200)
    target = np.tanh(REACH * nodes / 2)
    series = [(k + 0.5) * (k % 2) * float(weights @ (target * Legendre.basis(k)(nodes))) for k in range(degree + 1)]
    return Polynomial(legendre.leg2poly(series))


def factors(degree: int) -> tuple[float, float, tuple[float, float] | None]:
    """c, a and (b, d) with the polynomial equal to c·u·(u² + a)·((u² + b)² + d), which takes the least depth."""
    in_squares = Polynomial(odd_polynomial(degree).coef[1::2])
    real, *pair = sorted(np.asarray(in_squares.roots(), complex).tolist(), key=lambda root: abs(root.imag))
    return float(in_squares.coef[-1]), -real.real, (-pair[0].real, pair[0].imag ** 2) if pair else None


def steps(degree: int) -> int:
    """After the first, which starts from zero and needs no multiplication."""
    return LEVELS // (3 if degree == 3 else 4)


def signed_rows(q: Floats, y: Floats) -> Floats:
    """Whitened rows, signed by their outcome and halved.

    With b = R·β / 4, a row's margin over 8 is then d·b, and a step at the safe rate is b += Σ d·(1 − P(d·b)).
    """
    return np.asarray(q * (y - 0.5)[:, None])


def descend(rows: Floats, degree: int) -> Floats:
    first = position = rows.sum(axis=0)
    for _ in range(steps(degree)):
        position = position + first - rows.T @ odd_polynomial(degree)(rows @ position)
    return np.asarray(position)
