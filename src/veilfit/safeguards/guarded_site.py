"""A site's cohorts, guarded together: a row that is left out leaves all of them, and equal cohorts share weights."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from veilfit.safeguards import fingerprint, jitter
from veilfit.safeguards.guarded_rows import Draws, GuardedRows, LocalData
from veilfit.safeguards.noise import SecretNoise
from veilfit.safeguards.policy import Finding, Policy
from veilfit.safeguards.verdict import Screened


def guarded_cohorts(
    cohorts: Sequence[LocalData],
    screened: Sequence[Screened] | None,
    policy: Policy,
    require: Callable[[Iterable[Finding]], None],
) -> list[GuardedRows]:
    """`screened` is None during the screen, and in a study without one."""
    guarded = [
        GuardedRows(data, screened[position] if screened else None, policy, require)
        for position, data in enumerate(cohorts)
    ]
    for rows in guarded:
        rows.compare_with([cohorts[position] for position in rows.data.cohort.related])
    if screened and not cohorts[0].cohort.spec.exact:
        _leave_out([rows for rows in guarded if not rows.data.cohort.is_apart])
        for rows in guarded:
            if rows.data.cohort.is_apart:
                _leave_out([rows])
    if screened or not cohorts[0].cohort.spec.has_rounds:
        leaders = [screen.leader for screen in screened] if screened else list(range(len(guarded)))
        for leader in set(leaders):
            _draw([rows for rows, own in zip(guarded, leaders, strict=True) if own == leader])
    return guarded


def _leave_out(cohorts: Sequence[GuardedRows]) -> None:
    """Leaving rows out can make another group thin, so this goes on until nothing changes."""
    while len(leaving := np.concatenate([rows.thin_rows() for rows in cohorts])):
        for rows in cohorts:
            rows.drop(leaving)


def _draw(equal: Sequence[GuardedRows]) -> None:
    data = equal[0].data
    if not len(equal[0].rows) or data.cohort.spec.exact:
        return
    # An order that does not depend on the file's, so that each row keeps its draws.
    hashes = sum(fingerprint.row_hashes(rows.spec.columns, rows.values, data.secret) for rows in equal)
    ranks = np.empty(len(equal[0].rows), np.intp)
    ranks[np.argsort(hashes)] = np.arange(len(ranks))
    noise = SecretNoise(data.secret, data.study + hashlib.sha256(b"weights %d" % data.cohort.position).digest())
    spreads = np.empty(len(ranks))
    spreads[ranks] = np.max([rows.spreads() for rows in equal], axis=0)
    draws = Draws(noise, ranks, jitter.draw_weights(noise, spreads)[ranks])
    for rows in equal:
        rows.draws = draws
