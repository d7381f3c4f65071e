"""One site's rows under one model, at the point and along the axes that a round asks for."""

from dataclasses import dataclass

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import RowFit
from veilfit.stats.model.design import Design, evaluate
from veilfit.stats.statistics.site import SiteRows


@dataclass(frozen=True)
class FittedRows:
    eta: Floats
    fit: RowFit
    information: Floats
    """Each row's, times its weight."""


class SiteLikelihood:
    def __init__(self, design: Design, whitening: Floats, site: SiteRows, site_effects: bool) -> None:
        self.family, self.weights, self.site_effects = design.model.distribution, site.weights, site_effects
        self.rows = site
        self.outcomes, self.offsets = evaluate([design.outcome, design.offset], site.values)
        self.columns = _combined(whitening, evaluate(design.columns, site.values))

    def at(self, point: Floats) -> FittedRows | None:
        """None where the site's own intercept is infinite, so that it has nothing to add."""
        coefficients, extra = point[: len(self.columns)], point[len(self.columns) :]
        eta = self.offsets + _combined(coefficients[:, None], self.columns)[0]
        if self.site_effects:
            intercept = self.family.site_intercept(self.outcomes, eta, self.weights, extra)
            if intercept is None:
                return None
            eta = eta + intercept
        fit = self.family.fit_rows(self.outcomes, eta, extra)
        return FittedRows(eta, fit, self.weights * np.exp(fit.log_information))

    def along(self, axes: Floats, fitted: FittedRows) -> Floats:
        """How each row's linear predictor changes along each axis. A site's own intercept follows."""
        columns: Floats = axes[: len(self.columns)].T @ self.columns
        if self.site_effects:
            # Relative to the largest, so that underflow cannot leave no weight at all.
            relative = self.weights * np.exp(fitted.fit.log_information - fitted.fit.log_information.max())
            columns -= (columns @ relative / relative.sum())[:, None]
            if extra := fitted.fit.extra:
                pull = axes[len(self.columns) :].T @ (extra.cross_information @ self.weights)
                columns -= (pull / fitted.information.sum())[:, None]
        return columns

    def scores(self, axes: Floats, columns: Floats, fit: RowFit) -> Floats:
        """Each row's, before its weight."""
        scores = columns * fit.scores
        return scores + axes[len(self.columns) :].T @ fit.extra.scores if fit.extra else scores

    def information(self, axes: Floats, columns: Floats, fit: RowFit, row_information: Floats) -> Floats:
        information = (columns * row_information) @ columns.T
        if fit.extra:
            extra_axes = axes[len(self.columns) :]
            cross = columns @ (fit.extra.cross_information * self.weights).T @ extra_axes
            information += cross + cross.T + extra_axes.T @ (fit.extra.information @ self.weights) @ extra_axes
        return information


def _combined(factors: Floats, columns: Floats) -> Floats:
    """factorsᵀ·columns. Equal rows tie exactly, which BLAS does not promise."""
    return np.asarray(np.einsum("jk,jn->kn", factors, columns))
