"""A second study of the same data, through the same separate homes, with default rules and no waiver."""

import pytest
from support.clinic import hospitals, pooled_fit
from support.multisite import distances, heart
from support.world import described

from veilfit import PrivacyError


def analysed(world, formula, sites, family="gaussian", **keys):
    return world.run(world.draw_up(described(formula, family, **{"screen": True} | keys)), sites, enforce=True)


def assert_cohort(analysis, cohort, sites):
    fit, safeguards = analysis["main"], analysis.safeguards
    reference = pooled_fit(fit.formula, sites, fit.family, cov_type="HC0")
    assert (safeguards.cohort, fit.nobs) == (cohort, reference.nobs)
    assert abs((fit.params - reference.params) / reference.bse).max() < 1.5 * safeguards.bound_for_small_levels


def test_a_complete_covariate_is_added_and_dropped_under_light_jitter(world):
    sites = hospitals()
    for formula in ("stay ~ age", "stay ~ age + creat", "stay ~ creat"):
        assert_cohort(analysed(world, formula, sites), "first", sites)


@pytest.mark.parametrize("order", [1, -1], ids=["added", "dropped"])
def test_a_covariate_with_gaps_makes_a_further_cohort(world, order):
    sites = [site.assign(creat=site.creat.mask(site.index % 8 == 0)) for site in hospitals()]
    before, after = ["stay ~ age", "stay ~ age + creat"][::order]
    assert_cohort(analysed(world, before, sites), "first", sites)
    with pytest.raises(PrivacyError, match="screen = true"):
        analysed(world, after, sites, screen=False)
    assert_cohort(analysed(world, after, sites), "further", sites)


def test_a_corrected_value_gets_the_heaviest_jitter(world):
    sites = hospitals()
    analysed(world, "died ~ age", sites, "binomial")
    sites[2].loc[7, "age"] += 9
    corrected = analysed(world, "died ~ age", sites, "binomial")
    assert_cohort(corrected, "further", sites)
    assert corrected.safeguards.jitter == pytest.approx(6 / 480**0.5, rel=0.05)
    assert "the same data entered an earlier study" in corrected.summary()


def test_a_yearly_refresh(world):
    for rows, cohort in ((150, "first"), (200, "further"), (250, "further")):
        sites = [site[:rows] for site in hospitals(rows=250)]
        refreshed = analysed(world, "stay ~ age + creat", sites)
        assert_cohort(refreshed, cohort, sites)
    assert refreshed.safeguards.jitter == pytest.approx(2 / 750**0.5, rel=0.05)


@pytest.mark.parametrize(("before", "after"), [("", " + trestbps"), (" + restecg", "")], ids=["adding", "dropping"])
def test_the_heart_hospitals_add_trestbps_and_drop_restecg(make_world, before, after):
    world, study = make_world(owners=4), heart()
    for extra, cohort in ((before, "first"), (after, "further")):
        columns = study.columns | ({"restecg": {"levels": [0, 1, 2]}} if "restecg" in extra else {})
        formula = "disease ~ age + sex + cp + thalach + exang + oldpeak" + extra
        asked = type(study)(study.rows, formula, "binomial", columns)
        analysis = world.run(world.draw_up(asked.settings()), asked.sites, enforce=True)
        fit, safeguards = analysis["main"], analysis.safeguards
        assert (safeguards.cohort, fit.nobs >= 0.99 * len(asked.complete)) == (cohort, True)
        moved = distances(fit, asked.reference(asked.complete, site_effects=False)).estimate
        assert moved.max() < 1.5 * safeguards.bound_for_small_levels
