"""Leaks through conditions, derived columns, and the cohorts of one study."""

import numpy as np
import pytest
from support.attacks import disclose, unguarded, wards

from veilfit.errors import PrivacyError
from veilfit.stats.statistics.quantiles import Tally


def beside(formula, **keys):
    return {"screen": True, "models": {"main": {"formula": "sbp ~ age"}, "other": {"formula": formula, **keys}}}


def difference(disclosure):
    sums = disclosure.analysis.sums()
    return sums["sum of sbp"] - sums["For other: sum of sbp"]


def test_a_subset_that_lacks_one_row_does_not_give_it(make_world):
    sites, keys = wards(), beside("sbp ~ age", subset="age < 97")
    assert difference(unguarded(make_world(), sites, "", **keys)) == 187
    assert np.std([difference(disclose(make_world(), sites, "", **keys)) for _ in range(5)]) > 8


def test_nor_does_one_missing_value(make_world):
    sites, keys = wards(), beside("sbp ~ age + creat")
    sites[1].loc[0, "creat"] = np.nan
    assert difference(unguarded(make_world(), sites, "", **keys)) == 187
    assert np.std([difference(disclose(make_world(), sites, "", **keys)) for _ in range(5)]) > 8


def test_a_row_that_one_model_leaves_out_leaves_the_others_too(world):
    sites = [site.assign(rare=0) for site in wards()]
    sites[1].loc[0, "rare"] = 1
    disclosure = disclose(world, sites, "", **beside("sbp ~ age + rare"))
    assert (difference(disclosure), disclosure.analysis["main"].nobs) == (0, 299)


@pytest.mark.parametrize("subset", [["id != 2000"], ["id >= 2000", "id < 2001"], ["id > 2000", "id >= 2000"]])
def test_a_condition_cannot_name_a_patient(world, subset):
    with pytest.raises(PrivacyError, match="--waive identifier:id"):
        disclose(world, wards(), "", **beside("sbp ~ age", subset=subset))


def test_a_derived_name_does_not_hide_a_column_from_the_ledger(world):
    sites = wards()
    disclose(world, sites, "sbp ~ age")
    columns = {"a": {"derive": "2 * age"}, "b": {"derive": "sbp + 0"}}
    with pytest.raises(PrivacyError, match="Subtracting the totals"):
        disclose(world, sites, "b ~ a", columns=columns, eligible="age < 97")


def test_a_break_that_moves_by_one_row_is_a_further_cohort(world):
    sites = wards()

    def cohort(cut):
        columns = {"late": {"derive": "id", "breaks": [cut]}}
        sites_in_turn = [site.assign(id=site.index * 3 + position) for position, site in enumerate(sites)]
        return disclose(
            world, sites_in_turn, "sbp ~ late + id", columns=columns, screen=True
        ).analysis.safeguards.cohort

    assert [cohort(100), cohort(100), cohort(101)] == ["first", "first", "further"]


def test_the_one_row_beyond_a_knot_is_not_given(make_world):
    sites, formula = wards(), "sbp ~ rcs(age, c(92, 95, 99))"
    sums = unguarded(make_world(), sites, formula).sums
    assert float(sums["age':sbp"] / sums["age'"]) == pytest.approx(187)
    with pytest.raises(PrivacyError, match="among the knots"):
        disclose(make_world(), sites, formula)
    assert disclose(make_world(), sites, formula, screen=True).sums["age':sbp"] == 0


def test_an_outcome_that_nearly_coincides_with_a_level_does_not_give_the_odd_row(make_world):
    sites = [site.assign(treated=site.hiv) for site in wards()]
    sites[1].loc[0, "treated"] = 0
    sums = unguarded(make_world(), sites, "hiv ~ treated + sbp").sums
    assert sums["hiv:sbp"] - sums["sbp:treated"] == 187
    for screen in (False, True):
        with pytest.raises(PrivacyError, match="hiv = 1 and treated = 0"):
            disclose(make_world(), sites, "hiv ~ treated + sbp", screen=screen)


def test_a_column_that_one_site_mostly_lacks_does_not_give_that_sites_means(make_world):
    sites, keys = wards(), beside("sbp ~ age + creat")
    sites[1]["creat"] = np.nan
    assert difference(unguarded(make_world(), sites, "", **keys)) == sites[1].sbp.sum()
    with pytest.raises(PrivacyError, match="most of its rows are in one model and not in another"):
        disclose(make_world(), sites, "", **keys)


def test_the_histograms_do_not_give_the_oldest_patient(make_world):
    sites = [site.assign(age=site.age.clip(upper=80)) for site in wards()]
    sites[1].loc[0, "age"] = 97

    def tail(run):
        counts = run(make_world(), sites, "sbp ~ age", screen=True).rounds[1].totals["quantiles/2"]
        return [int(counts[Tally("age", 0, position)]) for position in range(48, 64)]

    assert sorted(tail(unguarded)) == [0] * 15 + [1]
    assert np.count_nonzero(tail(disclose)) > 6


def test_counts_by_risk_are_blurred_afresh_and_in_few_rounds(world):
    steps = disclose(world, wards(), "died ~ age", "binomial").steps()
    counted = [
        [total for key, total in sums.items() if key.name == "risk"]
        for step, sums in steps
        if step.riders_use is not None
    ]
    assert 1 <= len(counted) <= 3
    assert min(min(counts[32:]) for counts in counted) < -1
