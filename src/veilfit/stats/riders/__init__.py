"""The sums that are taken at a model's fitted coefficients, one to a file."""

from veilfit.stats.riders.base import Rider
from veilfit.stats.riders.calibration import Calibration
from veilfit.stats.riders.heterogeneity import Heterogeneity
from veilfit.stats.riders.proportionality import Proportionality
from veilfit.stats.riders.sandwich import Sandwich

RIDERS: list[type[Rider]] = [Sandwich, Calibration, Proportionality, Heterogeneity]
