"""Jitter: a secret weight for each row, which leaves a valid fit but no digits to read a row from."""

import math

import numpy as np
from flint import fmpq_mat
from numpy.typing import NDArray

from veilfit.cores import BLOCK_ROWS, by_blocks
from veilfit.safeguards.noise import SecretNoise
from veilfit.stats.arrays import Floats, Values, row_count
from veilfit.stats.model.design import Atom
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.sums import exact
from veilfit.stats.sums.ruling import LIGHT_SPREAD

Ranks = NDArray[np.intp] | slice
"""Each row's place among the draws."""

FEW_DIFFERING_ROWS = 20
_LEAST_LEVEL_SIZE = 3
_WEIGHT_DECIMALS = 12
# No study's column has an empty name.
_CENTRE_NOISE = Atom("")


def further_spread(rows: int, differing_rows: int) -> float:
    """For a cohort that differs from an earlier one, whose totals could be subtracted from its own."""
    multiple = 6 if differing_rows < FEW_DIFFERING_ROWS else 2
    return max(LIGHT_SPREAD, multiple / math.sqrt(max(rows, _LEAST_LEVEL_SIZE)))


def level_spread(rows: int) -> float:
    """Enough to blur that level's count by a whole row."""
    return 1 / math.sqrt(max(rows, _LEAST_LEVEL_SIZE))


def draw_weights(noise: SecretNoise, spreads: Floats) -> Floats:
    """Log-normal, with mean 1 and these standard deviations."""
    variances = np.log1p(spreads**2)
    weights = np.exp(np.sqrt(variances) * noise.normal("weights", len(spreads)) - variances / 2)
    return np.asarray(np.round(np.clip(weights, 1e-6, 1e3), _WEIGHT_DECIMALS))


def weighted_gram(
    monomials: StudyMonomials, values: Values, weights: Floats, noise: SecretNoise, centre_spread: float, ranks: Ranks
) -> fmpq_mat:
    """Exact, so that collinear columns stay collinear. One more column, of noise, comes last."""
    rows, columns = row_count(values), monomials.computed
    # The weights are then finer than the sums are sent, so that to a reader they are continuous.
    count = (monomials.jittered_digits - _WEIGHT_DECIMALS) // exact.DIGITS + 2
    fine_limbs = np.rint((noise.uniform("fine weights", count * rows) - 0.5) * exact.BASE).reshape(rows, -1)[ranks].T
    centres = np.round(centre_spread * noise.normal("centre", rows), 5)[ranks] if centre_spread else np.zeros(rows)
    values = {**values, _CENTRE_NOISE.column: centres}

    def of(part: slice) -> fmpq_mat:
        limbs = [*np.ascontiguousarray(fine_limbs[:, part]), np.rint(weights[part] * 10**_WEIGHT_DECIMALS)]
        decimals = exact.carried(limbs, -_WEIGHT_DECIMALS - count * exact.DIGITS)
        chunk = {name: column[part] for name, column in values.items()}
        return exact.monomial_gram([*columns, ((_CENTRE_NOISE, 1),)], chunk, decimals)

    first, *rest = by_blocks(of, rows, 2 * BLOCK_ROWS)
    return sum(rest, first)


def coarsened(log_weights: Floats, offsets: Floats) -> Floats:
    """Rounded to powers of √2, on a grid that is shifted by each row's own secret offset, and without bias."""
    step = math.log(2) / 2
    bias = math.log(math.sinh(step / 2) / (step / 2))
    return np.asarray((np.floor(log_weights / step + offsets) - offsets + 0.5) * step - bias)
