"""One owner's fit on a worker that is not trusted with the rows. Needs no chain."""

from veilfit.outsource.steps import Outsourced, finish, prepare, solve

__all__ = ["Outsourced", "finish", "prepare", "solve"]
