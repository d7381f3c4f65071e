"""Harrell's concordance among one site's rows, in n log n time."""

import numpy as np
from numpy.typing import NDArray

from veilfit.stats.arrays import Floats
from veilfit.stats.survival.risk_sets import RiskSets

# With more distinct predictions than this, near neighbours count as tied.
_EXACT_RANKS, _COARSE_RANKS = 4096, 128
_SAMPLE_ROWS = 200_000


def concordant_pairs(sets: RiskSets, eta: Floats, weights: Floats) -> tuple[float, float]:
    """The weight of the pairs in which the higher risk had its event first, and of all that can be compared."""
    asking, stride = np.zeros(len(eta)), len(eta) // _SAMPLE_ROWS + 1
    asking[sets.dying] = weights[sets.dying]
    eta, weights, asking = eta[::stride], weights[::stride] * stride, asking[::stride] * stride
    cuts = np.unique(eta if len(eta) <= _EXACT_RANKS else np.quantile(eta[::16], np.linspace(0, 1, _COARSE_RANKS)))
    ranks = np.searchsorted(cuts, eta).astype(np.uint16)
    # Rows come latest first, and those that die at a time come after those that outlive it.
    turns, amounts = 2 * sets.until[::stride] - (asking > 0), weights
    if sets.since is not None:
        turns, ranks = np.concatenate([turns, 2 * sets.since[::stride]]), np.tile(ranks, 2)
        asking, amounts = np.concatenate([asking, 0 * asking]), np.concatenate([weights, -weights])
    order = np.argsort(-turns, kind="stable")
    turns, ranks, asking, amounts = turns[order], ranks[order], asking[order], amounts[order]

    def outliving(classes: NDArray[np.integer], counted: Floats, asked: Floats) -> float:
        """Over the pairs of an event and a row of its class that outlives it."""
        by_class = np.argsort(classes, kind="stable")
        before, turn, own = np.cumsum(counted[by_class]) - counted[by_class], turns[by_class], classes[by_class]
        new_class = np.diff(own, prepend=own[0] + 1) != 0
        starts = [np.flatnonzero(new) for new in (new_class | (np.diff(turn, prepend=-1) != 0), new_class)]
        turn_part, class_part = (float(before[at] @ np.add.reduceat(asked[by_class], at)) for at in starts)
        return turn_part - class_part

    concordant = outliving(ranks, amounts, asking) / 2
    for bit in range(int(ranks.max()).bit_length()):
        is_higher = (ranks >> bit) & 1
        concordant += outliving(ranks >> (bit + 1), amounts * (1 - is_higher), asking * is_higher)
    return concordant, outliving(0 * ranks, amounts, asking)
