"""What the safeguards cost in accuracy, over many draws of their noise."""

import dataclasses
import functools
import secrets
import time
from collections import Counter

import numpy as np
import pandas as pd
from measure import scratch, table, verdict
from support.multisite import REAL_STUDIES, distances
from support.world import World, described

from veilfit.owner.review import require_waived
from veilfit.safeguards.guarded_site import guarded_cohorts
from veilfit.safeguards.policy import Policy
from veilfit.safeguards.reuse import EarlierStudy
from veilfit.stats.sums.slots import from_units, to_units

DRAWS, SIMULATIONS = 100, 1000
TRUTH = {"x": 0.5, "arm[T.b]": 0.4, "arm[T.rare]": 0.4}


def in_the_clear(reviews, rows_lost=None, times=None):
    """The owners' own code and rules with fresh secrets, but no encryption.

    `rows_lost` makes the cohort further. `times` gets the seconds that the sites took over each round.
    """
    schedule, sites = reviews[0].schedule, []
    for review in reviews:
        (local,) = review.data.local(review.own_rows)
        reuse = local.reuse
        if rows_lost is not None:
            earlier = reuse.new.model_copy(update={"rows": reuse.new.rows + rows_lost})
            reuse = dataclasses.replace(reuse, earlier=[EarlierStudy("", 0, "", "", earlier, True, False, frozenset())])
        sites.append([dataclasses.replace(local, reuse=reuse, secret=secrets.token_bytes(32))])
    state, require = schedule.begin(), functools.partial(require_waived, policy=Policy())
    while not state.is_over:
        started = time.perf_counter()
        if state.stage != "steps":
            guarded = [guarded_cohorts(site, state.screens, Policy(), require) for site in sites]
        layout = state.layout
        units = [to_units(layout, state.contribution(rows), len(sites)) for rows in guarded]
        if times is not None:
            times.append(time.perf_counter() - started)
        state.advance(from_units(layout, [sum(parts) for parts in zip(*units, strict=True)], len(sites)))
    return state


@dataclasses.dataclass
class Fitted:
    params: pd.Series
    bse: pd.Series

    @classmethod
    def of(cls, state):
        rows = pd.DataFrame(state.outcomes()[0].estimates["main"].coefficients()).set_index("term")
        return cls(rows.estimate, rows.std_error)


def real_row(folder, name, site_effects):
    real = REAL_STUDIES[name]()
    world = World(folder / f"{name}-{site_effects}", owners=len(real.sites))
    study = world.draw_up(real.settings(site_effects=site_effects))
    reviews = [world.check(study, rows, index) for index, rows in enumerate(real.sites)]
    reference, states = real.reference(real.complete, site_effects), [in_the_clear(reviews) for _ in range(DRAWS)]
    worst = pd.DataFrame([distances(Fitted.of(state), reference).max() for state in states])
    kept = min(state.outcomes()[0].pooled.rows for state in states)
    is_met = kept >= 0.99 * len(real.complete) and worst.estimate.max() < 0.05 and worst.error.max() < 0.02
    return [
        name,
        len(real.sites),
        "yes" if site_effects else "no",
        f"{kept:,} of {len(real.complete):,}",
        max(state.round for state in states),
        f"{worst.estimate.median():.3f}",
        f"{worst.estimate.max():.3f}",
        f"{worst.error.max():.2%}",
        verdict(is_met, "99%, 0.05, 2%"),
    ]


def simulated_sites(rng, family):
    sites = []
    for size in (150, 150, 100):
        rows = pd.DataFrame({"x": rng.normal(size=size).round(2)})
        rows["arm"] = rng.choice(["a", "b", "rare"], size, p=[0.45, 0.45, 0.1])
        eta = TRUTH["x"] * rows.x + TRUTH["arm[T.b]"] * (rows.arm != "a")
        is_linear = family == "gaussian"
        sites.append(rows.assign(y=rng.normal(eta).round(2) if is_linear else rng.binomial(1, 1 / (1 + np.exp(-eta)))))
    return sites


def coverage_rows(folder, family):
    world, rng = World(folder / family), np.random.default_rng(0)
    columns = {"arm": {"levels": ["a", "b", "rare"]}}
    study = world.draw_up(described("y ~ x + arm", family, screen=True, columns=columns))
    cohorts, covered, spreads = {"first": None, "further, 60 rows differ": 20, "further, 3 differ": 1}, Counter(), {}
    for _ in range(SIMULATIONS):
        reviews = [world.check(study, rows, index) for index, rows in enumerate(simulated_sites(rng, family))]
        for cohort, rows_lost in cohorts.items():
            state = in_the_clear(reviews, rows_lost)
            spreads[cohort] = state.outcomes()[0].pooled.ruling.spread
            for row in state.outcomes()[0].estimates["main"].coefficients()[1:]:
                covered[cohort, row["term"]] += row["conf_low"] < TRUTH[row["term"]] < row["conf_high"]
    return [
        [family, cohort, f"{spreads[cohort]:.2f}", *(f"{covered[cohort, term] / SIMULATIONS:.1%}" for term in TRUTH)]
        for cohort in cohorts
    ]


def safeguards():
    """Safeguards"""
    with scratch() as folder:
        real = [real_row(folder, name, site_effects) for name in REAL_STUDIES for site_effects in (False, True)]
        coverage = [row for family in ("gaussian", "binomial") for row in coverage_rows(folder, family)]
    return [
        f"Real multi-site studies under default rules with no waiver, each over {DRAWS} draws of the owners' secrets, "
        "with the owners' own code but no encryption. The models are in `tests/support/multisite.py`; Exam is linear "
        "and the rest are logistic. A draw counts by its worst term, against statsmodels on the pooled rows: the "
        "estimate's distance in robust standard errors, and the standard error's as a share.",
        table(
            [
                "Study",
                "Sites",
                "Site effects",
                "Rows kept",
                "Rounds",
                "Estimate, median",
                "Worst",
                "Error, worst",
                "Target",
            ],
            real,
        ),
        f"Coverage of 95% intervals in {SIMULATIONS:,} simulated studies of 400 rows at three sites, so that each "
        "figure has a standard error of 0.7 points. The small level has a tenth of the rows.",
        table(["Family", "Cohort", "Weights' SD", "A number", "A large level", "The small level"], coverage),
    ]
