"""The REML criterion of a random intercept, around the ratio of variances at which the sites computed."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Estimate, RandomEffect, criteria
from veilfit.stats.inference.likelihood import no_estimate, with_wald_test
from veilfit.stats.inference.whitened import WhitenedModel, shortened


@dataclass(frozen=True)
class Expansion:
    """In a variable in which it would be exactly linear if all clusters were of one size."""

    rows: int
    ratio: float
    unit: float
    value: Floats
    """The generalised sums of products of the whitened columns and the residual."""
    slope: Floats
    bend: Floats
    clusters: float
    log_determinant: float
    size_total: float
    size_squares: float

    @property
    def _pole(self) -> float:
        return self.size_squares / self.size_total

    def distance(self, ratio: float) -> float:
        """Relative to the total variance of a typical cluster's mean."""
        return self._pole * (ratio - self.ratio) / self.unit

    @cached_property
    def best_ratio(self) -> float:
        """By ever finer grids, since there can be two minima. The last is coarse enough for all machines to agree."""
        lowest = math.log(max(1 + self.distance(0), 1e-3))
        low, high, best = lowest, math.log(1e3), 0.0
        for _ in range(5):
            grid = np.linspace(low, high, 21).tolist()
            at = min(range(21), key=lambda point: self.criterion(self._ratio_at(grid[point])))
            low, best, high = grid[max(at - 1, 0)], grid[at], grid[min(at + 1, 20)]
        is_at_zero = best - lowest < 1e-6 and 1 + self.distance(0) > 1e-3
        return 0.0 if is_at_zero else self._ratio_at(best)

    def products(self, ratio: float) -> Floats:
        moved = self.distance(ratio) / (1 + self.distance(ratio)) / self._pole
        return np.asarray(self.value - self.slope * moved + (self.bend - self._pole * self.slope) * moved**2)

    def solution(self, ratio: float) -> tuple[Floats, Floats, float]:
        """The shift in the coefficients, the root of their unscaled covariance, and the residual variance."""
        products = self.products(ratio)
        root = np.linalg.inv(np.linalg.cholesky(products[:-1, :-1])).T
        explained = root.T @ products[:-1, -1]
        return root @ explained, root, float(products[-1, -1] - explained @ explained) / self._freedom

    def criterion(self, ratio: float) -> float:
        """Minus twice the restricted log-likelihood, less a constant."""
        try:
            _, root, variance = self.solution(ratio)
            log_determinant = self.log_determinant + self.size_total / self._pole * math.log1p(self.distance(ratio))
            return log_determinant - 2 * float(np.log(root.diagonal()).sum()) + self._freedom * math.log(variance)
        except (np.linalg.LinAlgError, ValueError):
            return math.inf

    def estimate(self, model: WhitenedModel, point: Floats, residual_unit: float) -> Estimate:
        ratio, name = self.best_ratio, model.design.model.random or ""
        shift, root, variance = self.solution(ratio)
        sigma = math.sqrt(variance) * residual_unit
        values = np.full(len(model.design.columns), np.nan)
        values[model.kept] = model.unwhitened(point + shift * residual_unit)[model.kept]

        # Satterthwaite's degrees of freedom, from how each variance moves with the ratio.
        width = 0.01 * self.unit / self._pole
        around = [max(ratio - width, 0) + step * width for step in range(3)]
        low, middle, high = map(self.criterion, around)
        ratio_variance = 2 * width**2 / (low - 2 * middle + high) if ratio and low + high > 2 * middle else 0
        ratio_variance = shortened(ratio_variance)
        ends = [self.solution(end) for end in around[::2]]
        log_variances = [
            np.log((model.unwhitened_root(own) ** 2).sum(axis=1) * scale + 1e-300) for _, own, scale in ends
        ]
        df = 2 / (2 / self._freedom + ((log_variances[1] - log_variances[0]) / 2 / width) ** 2 * ratio_variance)

        log_slope = 1 / max(ratio, 1e-300) + math.log(ends[1][2] / ends[0][2]) / 2 / width
        log_error = math.sqrt(2 / self._freedom + (log_slope**2 * ratio_variance if ratio else 0)) / 2
        spread = sigma * math.sqrt(ratio)
        effect = RandomEffect.of(name, round(self.clusters), spread, spread * shortened(log_error), sigma**2)

        log_volume = -2 * np.linalg.slogdet(model.whitening[model.kept])[1]
        reml = self.criterion(ratio) + log_volume + self._freedom * (1 + math.log(2 * math.pi * residual_unit**2))
        statistics = {"sigma": sigma, "reml_criterion": float(reml)} | criteria(
            -float(reml) / 2, model.size + 2, self.rows
        )
        empty = no_estimate(model.pooled, model.design, model.kept, "converged")
        fitted = replace(empty, values=values, root=model.unwhitened_root(root) * sigma, statistics=statistics)
        return with_wald_test(replace(fitted, random_effect=effect, df=np.array(list(map(shortened, df)))))

    @property
    def _freedom(self) -> int:
        return max(self.rows - len(self.value) + 1, 1)

    def _ratio_at(self, log_distance: float) -> float:
        return max(self.ratio + math.expm1(log_distance) * self.unit / self._pole, 0)
