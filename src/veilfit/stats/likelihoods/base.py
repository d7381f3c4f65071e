"""What a round asks of the sites for one model, and what each kind of likelihood must answer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from veilfit.cores import by_blocks
from veilfit.stats.arrays import Floats
from veilfit.stats.inference.newton import Trial
from veilfit.stats.model.design import Design, evaluate
from veilfit.stats.statistics.site import Exposure, SiteRows, WeightedRows
from veilfit.stats.sums.products import Turned
from veilfit.stats.survival.pieces import Pieces

_PREDICTOR_ROWS = 65_536


@dataclass(frozen=True)
class Setting:
    """What stays the same over a model's rounds."""

    whitening: Floats
    """From the design's columns, with a constant, to orthonormal ones."""
    pooled_rows: int
    site_effects: bool = False
    hides_counts: bool = True
    dispersion: float = 1
    """Likelihoods are divided by it, so that a unit of them is near a squared standard error."""
    mean_weight: float = 1
    levels: tuple[int, ...] = ()
    """Of an ordinal outcome, those that have rows."""
    pieces: Pieces | None = None
    typical_time: float = 1


@dataclass(frozen=True)
class Step:
    setting: Setting
    trial: Trial
    earlier: Floats | float
    """The point whose information the axes whiten; at first, the one weight that every row is taken to have."""
    wants_derivatives: bool = True
    riders_use: int | None = None
    """If the riders are wanted, how many rounds have carried them before."""
    residual_scale: float = 1
    """Roughly how far squared scores exceed the information."""
    predictor_spread: tuple[float, float] = (0, 1)
    """The linear predictor's pooled mean and standard deviation."""


@dataclass(frozen=True)
class Derivatives:
    """Along a trial's axes."""

    log_likelihood: float
    deviance: float
    score: Floats
    information: Floats
    exposure: Exposure
    extras: dict[str, float] = field(default_factory=dict)


class SiteLikelihood(ABC):
    def __init__(self, design: Design, step: Step, site: SiteRows) -> None:
        self.design, self.step, self.site, self.setting = design, step, site, step.setting
        self.model, self.family = design.model, design.model.distribution
        self.columns, self.outcomes, self.offsets, self.prior = site.remembered((design.model, "columns"), self._read)
        self.weights = site.weights * self.prior
        """Jitter times the study's own weights."""
        self.size = len(self.columns)
        self.extra = step.trial.point[self.size :]
        self.eta = self.predictor(step.trial.point)

    @property
    def adds_nothing(self) -> bool:
        return False

    def predictor(self, point: Floats) -> Floats:
        """Equal rows tie exactly, which BLAS does not promise."""
        eta = self.offsets.copy()

        def add(block: slice) -> None:
            eta[block] += np.einsum("j,jn->n", point[: self.size], self.columns[:, block])

        by_blocks(add, len(eta), _PREDICTOR_ROWS)
        return eta

    @abstractmethod
    def derivatives(self) -> Derivatives: ...

    @abstractmethod
    def row_scores(self, directions: Floats) -> tuple[Floats, Floats]:
        """Each row's before any weight, along these directions; and for the rare rows, what is expected of that."""

    @abstractmethod
    def own_slope_scores(self, columns: Floats) -> tuple[Floats, Floats]:
        """The score and the information for each of these columns, once the site has a baseline of its own."""

    def exposure(self, columns: Turned, weights: Floats) -> Exposure:
        """Of rows that had much the same weights in the last round."""
        return Exposure(
            self.model.name,
            self.setting.pooled_rows,
            columns.products(weights),
            [],
            lambda: WeightedRows(columns.whole(), weights, weights, []),
        )

    def _read(self) -> tuple[Floats, Floats, Floats, Floats]:
        design, setting, values = self.design, self.setting, self.site.values
        outcomes, offsets, prior = evaluate([design.outcome, design.offset, design.weight], values)
        if setting.levels:
            outcomes = np.searchsorted(setting.levels, np.rint(outcomes)).astype(np.float64)
        columns = np.empty((setting.whitening.shape[1], len(outcomes)))
        triangle = [np.trim_zeros(factors, "b") for factors in setting.whitening.T]

        def whiten(block: slice) -> None:
            raw = evaluate(design.with_constant(setting.site_effects), {name: values[name][block] for name in values})
            for column, factors in zip(columns, triangle, strict=True):
                np.einsum("j,jn->n", factors, raw[: len(factors)], out=column[block])

        by_blocks(whiten, len(outcomes))
        return columns, outcomes, offsets, prior / setting.mean_weight
