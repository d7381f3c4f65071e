"""Expands * and ? in file arguments, which the shells of Windows leave to each program."""

import glob
import os
from argparse import Namespace

from veilfit.errors import StudyError, listing

_FILE_ARGUMENTS = ("cards", "data", "replies")


def expand_patterns(arguments: Namespace) -> None:
    for name in _FILE_ARGUMENTS:
        given = getattr(arguments, name, None)
        if isinstance(given, list):
            setattr(arguments, name, [path for pattern in given for path in _matches(pattern)])
        elif given:
            paths = _matches(given)
            if len(paths) > 1:
                raise StudyError(f"{given} matches {listing(paths)}, and this command takes one file. Name it.")
            setattr(arguments, name, paths[0])


def _matches(pattern: str) -> list[str]:
    if not {"*", "?"} & set(pattern) or os.path.lexists(pattern):
        return [pattern]
    # Brackets are common in folders' names, and no pattern on Windows. Path.glob takes no absolute pattern.
    paths = sorted(glob.glob(pattern.replace("[", "[[]")))  # noqa: PTH207
    if not paths:
        raise StudyError(f"No file matches {pattern}. Check the path.")
    return paths
