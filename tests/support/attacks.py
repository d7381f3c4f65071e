"""Made-up hospitals, and a reader who holds the study's key and looks at every round's totals."""

from dataclasses import dataclass
from fractions import Fraction
from unittest import mock

import numpy as np
import pandas as pd
from flint import fmpz_mat

import veilfit
from support.world import described
from veilfit.protocol.transcript import Transcript
from veilfit.schedule import RoundState

AGES = range(18, 101)
BINARY = {"levels": ["0", "1"]}


def wards(sizes=(120, 100, 80), seed=0):
    """Nobody is over 89 but the second site's first patient, who is 97, has HIV, and an sbp of 187."""
    rng, sites = np.random.default_rng(seed), []
    for position, size in enumerate(sizes):
        age = rng.normal(60, 12, size).round().clip(25, 89).astype(int)
        columns = {
            "id": 1000 * (position + 1) + np.arange(size),
            "age": age,
            "sex": rng.choice(["f", "m"], size),
            "sbp": rng.normal(100 + age / 2, 14).round().astype(int),
            "hiv": rng.binomial(1, 0.2, size),
            "died": rng.binomial(1, 1 / (1 + np.exp((62 - age) / 15))),
            "creat": rng.lognormal(0, 0.3, size).round(2),
        }
        sites.append(pd.DataFrame(columns))
    sites[1].loc[0, ["age", "hiv", "sbp"]] = 97, 1, 187
    return sites


@dataclass(frozen=True)
class Round:
    requests: dict
    totals: dict
    """Both by the statistic's name."""


@dataclass(frozen=True)
class Disclosure:
    """All that a bundle's reader has."""

    analysis: veilfit.Analysis
    rounds: list

    @property
    def sums(self):
        """By the sorted parts of each product."""
        labelled = self.analysis.pooled.labelled().items()
        return {":".join(sorted(name.removeprefix("sum of ").split(":"))): total for name, total in labelled}

    def steps(self, model="main"):
        name = f"model {model}"
        return [(seen.requests[name], seen.totals[name]) for seen in self.rounds if name in seen.requests]


def disclose(world, sites, formula, family="gaussian", enforce=True, owners=None, waive=(), **keys):
    """Runs a study with default rules, unless `enforce` is off."""
    study = world.draw_up(described(formula, family, **keys), owners)
    analysis = world.run(study, sites, enforce, waive=waive)
    rounds, advance = [], RoundState.advance

    def watched(state, totals):
        first = state.schedule.cohorts[0].statistics
        requests = {statistic.name: request for statistic, request in state.requests.items() if statistic in first}
        sums = {
            name: {part.key: total for part, total in totals.sums.items() if part.statistic == name and not part.cohort}
            for name in requests
        }
        rounds.append(Round(requests, sums))
        advance(state, totals)

    submissions = [post.submission for posted in world.researcher.archived(study).values() for post in posted]
    with mock.patch.object(RoundState, "advance", watched):
        Transcript(study, world.key(study)).replay(submissions)
    return Disclosure(analysis, rounds)


def unguarded(world, sites, formula, family="gaussian", **keys):
    """With no blurring and no rule."""
    return disclose(world, sites, formula, family, enforce=False, exact=True, **keys)


def whole_numbers(weights, totals, guess, digits):
    """The counts near the guess whose weighted sums are the totals, by lattice reduction. None if none is found."""
    size, scale = len(guess), 10**digits
    basis = [[int(i == j) for j in range(size + 1)] + [round(row[i] * scale) for row in weights] for i in range(size)]
    gaps = [
        sum(w * g for w, g in zip(row, guess, strict=True)) - total for row, total in zip(weights, totals, strict=True)
    ]
    basis.append([0] * size + [1] + [round(gap * scale) for gap in gaps])
    for vector in fmpz_mat(basis).lll().tolist():
        if abs(vector[size]) == 1:
            return [int(entry * vector[size]) + start for entry, start in zip(vector, guess, strict=False)]
    return None


def log_powers(values, highest):
    """As the sites read them."""
    logs = [Fraction(repr(log)) for log in np.log(np.array(values, float)).tolist()]
    return [[log**power for log in logs] for power in range(highest + 1)]
