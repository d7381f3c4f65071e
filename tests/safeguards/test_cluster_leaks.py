"""Leaks through random effects, clusters, heterogeneity and weights."""

import numpy as np
import pandas as pd
import pytest
from support.attacks import disclose, unguarded, wards

from veilfit.errors import PrivacyError
from veilfit.stats.riders.base import Entry


def model(formula, family="gaussian", **keys):
    return {"models": {"main": {"formula": formula, "family": family, **keys}}}


def matrix(sums, name, size):
    return np.array([[float(sums[Entry(name, min(i, j), max(i, j))]) for j in range(size)] for i in range(size)])


def test_a_mixed_model_among_few_sites_would_give_each_sites_deaths(make_world):
    sites, keys = wards((120, 60, 25)), model("died ~ age + sbp + creat + (1 | site)")
    asked, sums = unguarded(make_world(), sites, "", **keys).steps()[0]
    # The two matrices weight each site's means differently, so their common axes are those means.
    slope, bend = matrix(sums, "slope", 5), matrix(sums, "bend", 5)
    span = np.linalg.eigh(slope)[1][:, 2:]
    means = slope @ span @ np.linalg.eig(np.linalg.solve(span.T @ slope @ span, span.T @ bend @ span))[1].real
    setting = asked.step.setting
    means *= setting.whitening[0, 0] / means[0]
    rates = asked.step.trial.point @ means[:4] + means[4] * np.sqrt(setting.dispersion * setting.pooled_rows)
    assert sorted(rates) == pytest.approx(sorted(site.died.mean() for site in sites), abs=1e-4)

    for keys in (keys, model("died ~ age + (1 | site)", "binomial"), model("died ~ age", "binomial", cluster="site")):  # noqa: B020
        with pytest.raises(PrivacyError, match=r"or more of 'site'[^\0]*--waive site-means"):
            disclose(make_world(), sites, "", **keys)


def test_a_column_that_only_renames_the_site_is_held_to_that_rule(world):
    sites = [site.assign(hospital=f"H{position}") for position, site in enumerate(wards())]
    with pytest.raises(PrivacyError, match="or more of 'hospital'"):
        disclose(world, sites, "", **model("sbp ~ age + (1 | hospital)"))


def test_heterogeneity_needs_four_owners(world):
    with pytest.raises(PrivacyError, match="needs 4 owners"):
        disclose(world, wards(), "", **model("sbp ~ age", heterogeneity=["age"]))


def test_heterogeneity_sends_only_a_few_numbers_for_a_term(make_world):
    sites = wards((120, 100, 80, 3))
    disclosure = disclose(make_world(owners=4), sites, "", **model("sbp ~ age + creat", heterogeneity=["age"]))
    ((_, sums),) = disclosure.steps()
    assert len([key for key in sums if key.name == "heterogeneity"]) == 5
    assert disclosure.analysis["main"].estimate.heterogeneity[0].sites == 4


def visits():
    """Four visits each. One patient at each of two sites has a transplant."""
    sites = [site.assign(transplant=((site.index == 0) & (position < 2)) * 1) for position, site in enumerate(wards())]
    return [pd.concat([site] * 4, ignore_index=True) for site in sites]


def test_a_patients_visits_do_not_pass_for_a_crowd(make_world):
    sites, keys = visits(), model("sbp ~ transplant + age", cluster="id")
    # The first site knows its own patient, and subtracts.
    own = sites[0].sbp[0]
    assert unguarded(make_world(), sites, "", **keys).sums["sbp:transplant"] / 4 - own == 187
    guarded = disclose(make_world(), sites, "", **keys)
    assert (guarded.sums["sbp:transplant"], guarded.sums["rows"]) == (0, 1192)


def test_weights_cannot_single_out_a_row_within_a_level(make_world):
    sites = [
        site.assign(w=np.where(site.index.isin(range(1, 30)), 2, 1), old=(site.index > 50) * 1) for site in wards()
    ]
    sites[1].loc[0, ["w", "old"]] = 2, 1
    keys = model("sbp ~ old", weights="w")
    assert unguarded(make_world(), sites, "", **keys).sums["rows"] == 300
    assert disclose(make_world(), sites, "", **keys).sums["rows"] == 299


def test_an_ordinal_level_of_one_row_does_not_give_it(make_world):
    sites = [site.assign(grade=site.index % 3) for site in wards()]
    sites[1].loc[0, "grade"] = 3
    keys = {"columns": {"grade": {"levels": [0, 1, 2, 3]}}}
    assert unguarded(make_world(), sites, "grade ~ sbp", "ordinal", **keys).sums["grade[3]:sbp"] == 187
    with pytest.raises(PrivacyError, match=r"grade = 3 \(1 row\).*merge levels"):
        disclose(make_world(), sites, "grade ~ sbp", "ordinal", **keys)
