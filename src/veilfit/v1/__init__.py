"""Replays a finished study of format 1. Nothing here can make a submission, and none of it may change.

A study's id depends on the sizes of its layouts, and its signatures on every coefficient that the rounds asked for.
"""

from veilfit.v1.rounds import RoundState, Schedule

__all__ = ["RoundState", "Schedule"]
