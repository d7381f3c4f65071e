"""Leaks through subtracting one study's totals from another's."""

import hashlib

import numpy as np
import pytest
from support.attacks import AGES, disclose, unguarded, wards

from veilfit.errors import PrivacyError


def without_ages(ages):
    return {"age": {"missing": [str(age) for age in ages]}}


def is_blurred(readings, truth, spread):
    """Whether readings from separate consortia scatter at least this widely about the truth."""
    return np.sqrt(np.mean((np.array(readings, float) - truth) ** 2)) > spread


def test_everyone_less_the_young_less_the_old_but_one_is_not_that_one(make_world):
    sites, cohorts = wards(), ([], range(60, 100), [*range(18, 60), 97])

    def read(run, **keys):
        world = make_world()
        everyone, young, old = (
            run(world, sites, "sbp ~ age", columns=without_ages(ages), **keys).sums["sbp"] for ages in cohorts
        )
        return everyone - young - old

    assert read(unguarded) == 187
    with pytest.raises(PrivacyError, match=r"Subtracting the totals.*screen = true"):
        read(disclose)
    # Three studies can share a bucket by chance, and a site then refuses.
    assert is_blurred([read(disclose, screen=True, enforce=False) for _ in range(5)], 187, 6)


def test_two_recodings_are_not_taken_for_one_because_their_labels_collide(make_world):
    twin = repr(float(np.frombuffer(hashlib.sha256(b"young").digest()[:8], np.float64)[0]))
    sites = wards()

    def total(run, world, old):
        merge = {"young": [str(age) for age in AGES if age not in old], twin: [str(age) for age in old]}
        columns = {"age": {"levels": ["young", twin], "merge": merge}}
        return run(world, sites, "sbp ~ age", columns=columns).sums[f"age[{twin}]:sbp"]

    def read(run):
        world = make_world()
        return total(run, world, [*range(60, 90), 97]) - total(run, world, range(60, 90))

    assert read(unguarded) == 187
    with pytest.raises(PrivacyError, match="some values differ"):
        read(disclose)


def test_the_only_diabetic_among_the_differing_rows_is_hidden(make_world):
    """Forty rows lack a creatinine, which is no small difference, but only one of them is diabetic."""
    sites = [site.assign(diabetic=((site.index > 60) & (site.index < 70)) * 1) for site in wards()]
    sites[1].loc[0, "diabetic"] = 1
    sites[1].loc[:39, "creat"] = np.nan

    def read(run):
        world = make_world()
        first, second = (
            run(world, sites, formula, screen=True) for formula in ("sbp ~ diabetic", "sbp ~ diabetic + creat")
        )
        return first.sums["diabetic:sbp"] - second.sums["diabetic:sbp"], second.analysis.safeguards.cohort

    assert read(unguarded)[0] == 187
    readings, cohorts = zip(*(read(disclose) for _ in range(5)), strict=True)
    assert is_blurred(readings, 187, 15)
    assert set(cohorts) == {"further"}


def test_a_row_that_one_study_left_out_is_not_given_by_a_study_that_keeps_it(world):
    sites = [site.assign(rare=0) for site in wards()]
    sites[1].loc[0, "rare"] = 1
    assert disclose(world, sites, "sbp ~ age + rare", screen=True).sums["rows"] == 299
    with pytest.raises(PrivacyError, match="some rows were left out"):
        disclose(world, sites, "sbp ~ age")
    assert disclose(world, sites, "sbp ~ age", screen=True).analysis.safeguards.jitter > 0.3


def test_nor_the_other_way_round(world):
    sites = [site.assign(rare=0) for site in wards()]
    sites[1].loc[0, "rare"] = 1
    assert disclose(world, sites, "sbp ~ age").sums["rows"] == 300
    with pytest.raises(PrivacyError, match=r"rows that this study must leave out.*open it again"):
        disclose(world, sites, "sbp ~ age + rare", screen=True)
    again = disclose(world, sites, "sbp ~ age + rare", screen=True)
    assert (again.sums["rows"], again.analysis.safeguards.cohort) == (299, "further")


def test_a_cohort_that_lacks_most_of_one_site_alone_is_refused_there(world):
    sites = wards()
    disclose(world, sites, "sbp ~ age")
    disclose(world, [site[:45] for site in sites], "sbp ~ age", screen=True)
    with pytest.raises(PrivacyError, match="most of its rows differ from an earlier study's"):
        disclose(world, [sites[0], sites[1][:30], sites[2]], "sbp ~ age", screen=True)


def test_one_corrected_value_is_a_further_cohort_at_every_site(world):
    sites = wards()
    assert disclose(world, sites, "sbp ~ age", screen=True).analysis.safeguards.cohort == "first"
    assert disclose(world, sites, "creat ~ age", screen=True).analysis.safeguards.cohort == "first"
    sites[1].loc[0, "sbp"] = 150
    safeguards = disclose(world, sites, "sbp ~ age", screen=True).analysis.safeguards
    assert (safeguards.cohort, safeguards.jitter) == ("further", pytest.approx(6 / 300**0.5, rel=0.05))
