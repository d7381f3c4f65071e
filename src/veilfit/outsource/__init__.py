"""One owner's fit on a worker that is not trusted with the rows. Needs no chain."""

from veilfit.outsource.approximate import ApproximateFit
from veilfit.outsource.steps import Outsourced, finish, prepare, solve

__all__ = ["ApproximateFit", "Outsourced", "finish", "prepare", "solve"]
