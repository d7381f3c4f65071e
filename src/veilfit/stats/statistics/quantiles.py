"""Table 1's medians and quartiles, from blurred counts that ride along with the sums."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from veilfit.cores import BLOCK_ROWS, over_arrays
from veilfit.stats.arrays import Floats
from veilfit.stats.inference.outcome import Quartiles
from veilfit.stats.model.design import Atom, Monomial, atom_values
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.grids import BINS, QuantileGrid
from veilfit.stats.statistics.histograms import LEAST_ROWS_BESIDE, histogram_slot, in_units, unit_for
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.pooled import Pooled
from veilfit.stats.sums.ruling import SCREEN
from veilfit.stats.sums.slots import Layout, SiteSums, SumKey, Totals, count_slot

SHARES = (0.25, 0.5, 0.75)
MOST_GROUPS = 6
# Counting blocks of bins as well keeps the noise from adding up along the whole histogram.
_BLOCKS = 8
_RESOLUTIONS = (10, 5, 1, 0.5, 0.1, 0.01)
_FULLEST_BIN = 0.2


class Tally(NamedTuple):
    """A group's bins and then its blocks; for no group, the rows that are whole multiples of each resolution."""

    column: str
    group: int | None
    position: int
    tag: str = "tally"


@dataclass(frozen=True)
class Counting:
    grids: dict[Atom, QuantileGrid]
    unit: int
    totals: Totals | None = None


class Quantiles(Statistic[Counting, Counting]):
    id = "quantiles/2"
    stage = "moments"

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        return [statistic] if (statistic := cls(spec, owners)).atoms else []

    @cached_property
    def atoms(self) -> list[Atom]:
        """Each number once, on a scale that the study sums. With no screen, only a declared range can give a grid."""
        spec, binary, by_column = self.spec, self.spec.binary_outcomes, dict[str, Atom]()
        for ((atom, _),) in StudyMonomials(spec).variables if spec.describe else ():
            column = spec.column[atom.column]
            is_flag = column.levels or column.name in binary or (column.range, column.decimals) == ((0, 1), 0)
            if not is_flag and (spec.has_rounds or (column.range and atom.kind == "number")):
                by_column.setdefault(atom.column, atom)
        return [atom for name, atom in by_column.items() if name in spec.describe]

    @property
    def groups(self) -> Sequence[str | None]:
        levels = self.spec.column[self.spec.table_by].levels if self.spec.table_by else None
        return levels if levels and len(levels) <= MOST_GROUPS else [None]

    @property
    def sentence(self) -> str:
        by = f", by {self.spec.table_by}" if self.groups[0] else ""
        names = ", ".join(atom.column for atom in self.atoms)
        return f"For medians and quartiles, {'exact' if self.spec.exact else 'blurred'} histograms of {names}{by}."

    @cached_property
    def layout(self) -> Layout:
        slot = histogram_slot(self.owners) if self.spec.has_rounds else count_slot(2 * self.spec.max_rows)
        return {key: slot for atom in self.atoms for group in self._tallied for key in self._keys(atom, group)}

    def layout_for(self, request: Counting) -> Layout:
        counted = {atom.column for atom in request.grids}
        return {key: slot for key, slot in self.layout.items() if isinstance(key, Tally) and key.column in counted}

    @property
    def singles_out(self) -> Sequence[Monomial]:
        return ()

    def start(self, earlier: Results) -> Counting:
        if not (screened := earlier.get(SCREEN)):
            ranges = {atom: self.spec.column[atom.column].range for atom in self.atoms}
            return Counting({atom: QuantileGrid("range", *ends) for atom, ends in ranges.items() if ends}, 1)
        varied = [atom for atom in self.atoms if not screened.has_two_values(atom.column)]
        scales = {atom: screened.scale(atom) for atom in varied if ((atom, 1),) not in screened.ruling.withheld}
        grids = {atom: QuantileGrid.for_scale(scale) for atom, scale in scales.items() if scale}
        return Counting(grids, unit_for(screened.rows))

    def request(self, state: Counting) -> Counting | None:
        return None if state.totals else state

    def commitment(self, request: Counting) -> object:
        return [request.unit, *map(astuple, request.grids.values())]

    def contribute(self, request: Counting, site: SiteRows) -> SiteSums:
        values, sums = site.values, dict[SumKey, int]()
        by = self.spec.table_by if self.groups[0] else None
        members = [values[by] == level if by else slice(None) for level in range(len(self.groups))]

        def tallied(atom: Atom) -> list[NDArray[np.intp]]:
            column = atom_values(atom, values)
            bins = (request.grids[atom].counts(column[rows]) for rows in members)
            with_blocks = [np.concatenate([counts, counts.reshape(_BLOCKS, -1).sum(axis=1)]) for counts in bins]
            return [*with_blocks, _multiples(values[atom.column])]

        atoms = list(request.grids)
        for atom, tallies in zip(atoms, over_arrays(tallied, atoms, len(site.weights)), strict=True):
            for group, counts in zip(self._tallied, tallies, strict=True):
                blurred = counts + site.blur(f"quantiles of {atom.column} in {group}", len(counts))
                sums.update(zip(self._keys(atom, group), in_units(blurred, request.unit), strict=True))
        return sums

    def update(self, state: Counting, totals: Totals) -> Counting:
        return Counting(state.grids, state.unit, totals)

    def result(self, state: Counting, others: Results) -> Quartiles:
        pooled: Pooled = others[Moments.id]
        quartiles: Quartiles = {}
        for atom, grid in state.grids.items() if pooled.rows else ():
            *tallies, multiples = (self._totals(state, atom, group) for group in self._tallied)
            # Noise may hide a few rows that are multiples.
            is_usual = multiples >= 0.95 * pooled.rows - 6
            resolution = next((size for size, usual in zip(_RESOLUTIONS, is_usual, strict=True) if usual), 0)
            mean = float(pooled.total({((atom, 1),): 1}) / pooled.rows)
            # Where the spread exceeds a cycle, rows that are far apart share a bin.
            if grid.kind == "cyclic" and pooled.variance(((atom, 1),)) > (grid.high / 4) ** 2:
                continue
            histograms = dict(zip(self.groups, map(_reconciled, tallies), strict=True))
            histograms[None] = np.sum(list(histograms.values()), axis=0)
            for group, histogram in histograms.items():
                counts, edges = grid.unrolled(histogram, mean)
                edges = _on_the_columns_scale(atom, edges)
                quartiles[atom.column, group] = tuple(_quantile(counts, edges, share, resolution) for share in SHARES)
        return quartiles

    @property
    def _tallied(self) -> list[int | None]:
        return [*range(len(self.groups)), None]

    def _keys(self, atom: Atom, group: int | None) -> list[Tally]:
        size = len(_RESOLUTIONS) if group is None else BINS + _BLOCKS
        return [Tally(atom.column, group, position) for position in range(size)]

    def _totals(self, state: Counting, atom: Atom, group: int | None) -> Floats:
        assert state.totals
        return np.array([float(state.totals.units[key] * state.unit) for key in self._keys(atom, group)])


def _multiples(column: Floats) -> NDArray[np.intp]:
    """How many values are whole multiples of each resolution."""
    counts = np.zeros(len(_RESOLUTIONS), np.intp)
    for start in range(0, len(column), BLOCK_ROWS):
        ratios = column[start : start + BLOCK_ROWS] / np.array(_RESOLUTIONS)[:, None]
        ratios -= np.rint(ratios)
        counts += [np.count_nonzero(row) for row in np.abs(ratios, out=ratios) < 1e-6]
    return counts


def _reconciled(tally: Floats) -> Floats:
    """The least-squares bins, given that each block was counted twice."""
    bins, blocks = tally[:BINS].reshape(_BLOCKS, -1), tally[BINS:]
    return np.asarray(bins + ((blocks - bins.sum(axis=1)) / (bins.shape[1] + 1))[:, None]).ravel()


def _on_the_columns_scale(atom: Atom, edges: Floats) -> Floats:
    with np.errstate(over="ignore"):
        if atom.kind == "log":
            return np.asarray(np.exp(edges))
    return np.asarray(edges * abs(edges)) if atom.kind == "sqrt" else edges


def _quantile(counts: Floats, edges: Floats, share: float, resolution: float) -> float:
    rows = float(counts.sum())
    if rows * min(share, 1 - share) < LEAST_ROWS_BESIDE:
        return math.nan
    # Noise can make the running count cross more than once, so the crossings are averaged.
    running = np.concatenate([[0], np.sort(np.cumsum(counts))])
    at = int(np.searchsorted(running[1:], share * rows))
    low, high, inside = float(edges[at]), float(edges[at + 1]), float(running[at + 1] - running[at])
    if not math.isfinite(high - low) or (inside > _FULLEST_BIN * rows + 6 and high - low > max(resolution, 1e-9)):
        return math.nan
    fraction = (share * rows - float(running[at])) / inside
    if resolution:
        first, last = math.ceil(low / resolution - 1e-9), math.ceil(high / resolution - 1e-9) - 1
        if first <= last:
            return round(min(first + math.floor(fraction * (last - first + 1)), last) * resolution, 2)
        return round(round((low + high) / 2 / resolution) * resolution, 2)
    return low + fraction * (high - low) if high - low > 1e-200 else 0.0
