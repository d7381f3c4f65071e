"""Leaks through sums that rest on a few rows."""

import math

import numpy as np
import pandas as pd
import pytest
from support.attacks import BINARY, disclose, unguarded, wards

from veilfit.errors import PrivacyError, StudyError
from veilfit.safeguards import guarded_rows, language
from veilfit.safeguards.counters import Count, Group
from veilfit.stats.riders.base import Entry
from veilfit.stats.riders.sandwich import _directions

NOTHING = pytest.approx(0, abs=1e-12)


def flagged(sites, **rows):
    return [site.assign(**{name: site.index.isin(members) * 1 for name, members in rows.items()}) for site in sites]


def with_one_pregnant_dialysis_patient():
    sites = flagged(wards(), dialysis=range(1, 16), pregnant=range(16, 31))
    sites[1].loc[0, ["dialysis", "pregnant"]] = 1
    return sites


def test_the_screen_cannot_be_asked_about_named_patients(make_world):
    sites = wards()
    everyone = pd.concat(sites)

    def study(named):
        others = [str(number) for number in everyone.id if number not in named]
        levels = {"levels": ["other", *map(str, named)], "merge": {"other": others}}
        return {
            "screen": True,
            "shared_cohort": True,
            "table_by": "id",
            "columns": {"id": levels, "hiv": BINARY, "died": BINARY},
        }

    named = everyone.id[:30].tolist()
    counts = unguarded(make_world(), sites, "died ~ hiv", **study(named)).rounds[0].totals["screen"]
    statuses = [counts[Count("few", Group("cell", ("hiv", "id"), (1, level)))] for level in range(1, 31)]
    assert statuses == everyone.hiv[:30].tolist()

    with pytest.raises(PrivacyError, match="Nearly every row has its own value of 'id'"):
        disclose(make_world(), sites, "died ~ hiv", **study(named))
    with pytest.raises(StudyError, match=f"the most is {language.MOST_LEVELS}"):
        disclose(make_world(), sites, "died ~ hiv", **study(everyone.id[::2].tolist()))


def test_the_screen_does_not_give_the_outcome_at_each_rare_age(make_world):
    sites = wards()
    for position, site in enumerate(sites):
        site.loc[:9, "age"] = range(90 + 10 * position, 100 + 10 * position)
    alone = pd.concat(sites).query("age >= 90").sort_values("age")
    ages = {"levels": ["other", *map(str, alone.age)], "merge": {"other": [str(age) for age in range(90)]}}
    keys = {"screen": True, "shared_cohort": True, "table_by": "age", "columns": {"age": ages, "hiv": BINARY}}

    def read(disclosure):
        counts = disclosure.rounds[0].totals["screen"]
        cells = [
            [counts[Count("few", Group("cell", ("age", "hiv"), (age, hiv)))] for hiv in (0, 1)] for age in range(1, 31)
        ]
        return sum(cell == [1 - hiv, hiv] for cell, hiv in zip(cells, alone.hiv, strict=True))

    assert read(unguarded(make_world(), sites, "sbp ~ hiv", **keys)) == 30
    assert read(disclose(make_world(), sites, "sbp ~ hiv", **keys)) <= 8


def test_a_crossing_in_no_term_does_not_give_its_one_row(make_world):
    sites, formula = with_one_pregnant_dialysis_patient(), "creat ~ dialysis*sbp + pregnant"
    assert unguarded(make_world(), sites, formula).sums["dialysis:pregnant:sbp"] == 187
    with pytest.raises(PrivacyError, match=r"dialysis = 1 and pregnant = 1 \(1 row\).*screen = true"):
        disclose(make_world(), sites, formula)
    screened = disclose(make_world(), sites, formula, screen=True)
    assert (screened.sums["dialysis:pregnant:sbp"], screened.sums["rows"]) == (0, 299)


def test_a_number_with_few_values_does_not_give_the_row_at_one_of_them(make_world):
    sites = [site.assign(stage=site.index % 2) for site in wards()]
    sites[1].loc[0, "stage"] = 2

    def read(sums):
        return float(sums["sbp:stage^2"] - sums["sbp:stage"]) / 2

    assert read(unguarded(make_world(), sites, "creat ~ stage*sbp").sums) == 187
    with pytest.raises(PrivacyError, match=r"stage = 2 \(1 row\)"):
        disclose(make_world(), sites, "creat ~ stage*sbp")
    assert read(disclose(make_world(), sites, "creat ~ stage*sbp", screen=True).sums) == NOTHING


def test_two_indicators_that_differ_in_one_row_do_not_give_it(make_world):
    sites = flagged(wards(), diabetes=range(1, 30), insulin=range(1, 30))
    sites[1].loc[0, "diabetes"] = 1
    formula = "sbp ~ diabetes + insulin"

    def read(sums):
        return float(sums["diabetes:sbp"] - sums["insulin:sbp"])

    assert read(unguarded(make_world(), sites, formula).sums) == 187
    with pytest.raises(PrivacyError, match="diabetes = 1 and insulin = 0"):
        disclose(make_world(), sites, formula)
    assert read(disclose(make_world(), sites, formula, screen=True).sums) == NOTHING


def test_one_far_value_is_refused_by_row_and_not_left_out(make_world):
    sites = wards()
    sites[1].loc[0, "creat"] = 9999
    sums = unguarded(make_world(), sites, "sbp ~ creat").sums
    assert float(sums["creat:sbp"] / sums["creat"]) == pytest.approx(187, abs=2)
    with pytest.raises(PrivacyError, match=r"90% of a pooled sum of squares may come from row \d+ .*creat"):
        disclose(make_world(), [sites[0], sites[1][:5], sites[2]], "sbp ~ creat", screen=True)


def test_the_one_event_does_not_give_its_row(make_world):
    sites = flagged(wards(), bled=[])
    sites[1].loc[0, "bled"] = 1
    assert unguarded(make_world(), sites, "bled ~ sbp").sums["bled:sbp"] == 187
    guarded = disclose(make_world(), sites, "bled ~ sbp", "binomial")
    assert (guarded.sums["bled:sbp"], guarded.sums["bled"], guarded.sums["rows"]) == (0, 0, 300)
    assert (guarded.analysis["main"].estimate.status, guarded.steps()) == ("withheld", [])


def test_the_one_event_within_a_level_of_an_interaction_does_not_give_its_row(make_world):
    sites = flagged(wards(), dialysis=range(8))
    for site in sites:
        site.loc[:7, "died"] = 0
    sites[1].loc[0, "died"] = 1
    assert unguarded(make_world(), sites, "died ~ dialysis*sbp").sums["dialysis:died:sbp"] == 187
    guarded = disclose(make_world(), sites, "died ~ dialysis*sbp", "binomial")
    assert (guarded.sums["dialysis:died:sbp"], guarded.sums["rows"]) == (0, 300)
    assert guarded.analysis["main"].estimate.withheld == ("dialysis:sbp",)


def test_the_one_man_of_a_womens_hospital_is_not_given_by_centred_sums(make_world):
    sites = [site.assign(male=int(position == 0)) for position, site in enumerate(wards())]
    sites[1].loc[0, "male"] = 1
    formula, name = "sbp ~ male + creat", "centred sum of male × sbp"
    exposed = unguarded(make_world(), sites, formula, site_effects=True).sums[name]
    assert float(exposed) == pytest.approx(187 - sites[1].sbp.mean())
    assert float(disclose(make_world(), sites, formula, site_effects=True, screen=True).sums[name]) == NOTHING


def entry_for_the_pair(step, sums, name="information"):
    """Of the information or the meat, for dialysis and pregnant, which only one row has both of."""
    size = len(step.trial.point)
    whitened = [[float(sums[Entry(name, min(i, j), max(i, j))]) for j in range(size)] for i in range(size)]
    inverse = np.linalg.inv(
        step.setting.whitening @ (_directions(step, size)[0] if name == "meat" else step.trial.axes)
    )
    return (inverse.T @ np.array(whitened) @ inverse)[1, 2]


def chance_at(step, sbp):
    return 1 / (1 + math.exp(-np.array([1, 1, 1, sbp]) @ step.setting.whitening @ step.trial.point))


def with_a_steep_outcome():
    rng = np.random.default_rng(3)
    sites = with_one_pregnant_dialysis_patient()
    return [site.assign(died=rng.binomial(1, 1 / (1 + np.exp((130 - site.sbp) / 20)))) for site in sites]


def test_a_rows_weight_in_a_rare_pair_does_not_give_its_covariate(make_world, monkeypatch):
    sites = with_a_steep_outcome()

    def candidates(tolerance):
        """The values of sbp that explain how the row's weight changed over the rounds, whatever its jitter."""
        steps = disclose(make_world(), sites, "died ~ dialysis + pregnant + sbp", "binomial").steps()
        seen = np.array([entry_for_the_pair(*step) for step in steps])
        chances = {sbp: np.array([chance_at(step, sbp) for step, _ in steps]) for sbp in range(60, 260)}
        return [sbp for sbp, chance in chances.items() if np.ptp(np.log(seen / (chance * (1 - chance)))) < tolerance]

    assert 187 not in candidates(1e-4)
    assert len(candidates(math.log(2) / 2 + 0.01)) > 10
    monkeypatch.setattr(guarded_rows.jitter, "coarsened", lambda log_weights, offsets: log_weights)
    # A weight is the same on either side of even odds.
    assert {187} <= {sbp for sbp in candidates(1e-3) if sbp > 130} <= set(range(184, 191))


@pytest.mark.parametrize("died", [0, 1])
def test_the_sandwich_does_not_give_that_rows_outcome(make_world, died):
    sites, formula = with_a_steep_outcome(), "died ~ dialysis + pregnant + sbp"
    sites[1].loc[0, "died"] = died

    def read(disclosure):
        step, sums = disclosure.steps()[-1]
        return entry_for_the_pair(step, sums, "meat"), chance_at(step, 187)

    squared_residual, chance = read(unguarded(make_world(), sites, formula, "binomial", robust=True))
    assert squared_residual == pytest.approx((died - chance) ** 2)
    squared_residual, chance = read(disclose(make_world(), sites, formula, "binomial", robust=True))
    assert squared_residual == pytest.approx(chance * (1 - chance), rel=0.3)


def test_counts_of_missing_values_do_not_answer_questions_about_a_patient(make_world):
    sites = wards()
    columns = {"id": {"missing": ["2000"]}, "sbp": {"missing": [str(sbp) for sbp in range(140, 240)]}}

    def in_both(sums, name):
        return sums[f"missing values of {name}"] + sums["missing values of sbp"] - sums["rows excluded"]

    assert in_both(unguarded(make_world(), sites, "creat ~ id + sbp", columns=columns).sums, "id") == 1
    with pytest.raises(PrivacyError, match="Nearly every row has its own value of 'id'"):
        disclose(make_world(), sites, "creat ~ id + sbp", columns=columns)

    # A rare age names her just as well.
    columns = {"age": {"missing": ["97"]}, "sbp": columns["sbp"]}
    answers = [
        in_both(disclose(make_world(), sites, "creat ~ age + sbp", columns=columns).sums, "age") for _ in range(8)
    ]
    assert max(answers) - min(answers) > 2
