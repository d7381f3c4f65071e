"""A fit is called separated only when it is, and a failure names its likely cause."""

import numpy as np
import pandas as pd
import pytest
from support.clinic import assert_same_terms, hospitals, pooled_fit
from support.world import described, split

from veilfit import DataError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def with_outcome(x, eta):
    chances = 1 / (1 + np.exp(-np.clip(eta, -700, 700)))
    return pd.DataFrame({"x": x, "y": np.random.default_rng(1).binomial(1, chances)})


@pytest.mark.parametrize("skew", [2, 4])
def test_a_skewed_predictor_is_not_separation(fit, skew):
    x = np.random.default_rng(0).lognormal(3, skew, 300).round(2)
    frame = with_outcome(x, 0.06 * x - 1.5)
    reference = pooled_fit("y ~ x", [frame], "binomial")
    assert_same_terms(fit(described("y ~ x", "binomial", exact=True), split(frame))["main"], reference, rel=1e-6)
    jittered = fit(described("y ~ x", "binomial"), split(frame))["main"]
    assert list((jittered.params - reference.params) / reference.bse) == pytest.approx([0, 0], abs=0.1)


@pytest.mark.parametrize("far", [1e3, 1e8])
def test_one_far_value_is_not_separation(fit, far):
    x = np.append(np.random.default_rng(0).normal(size=299).round(2), far)
    frame = with_outcome(x, x)
    ours = fit(described("y ~ x", "binomial", exact=True), split(frame))["main"]
    assert_same_terms(ours, pooled_fit("y ~ x", [frame[:-1]], "binomial"), rel=1e-4)


@pytest.mark.parametrize("first_year", [1995, 2019])
def test_a_cubic_in_calendar_year_converges_under_default_rules(fit, first_year):
    years = np.random.default_rng(0).integers(first_year, 2025, 900)
    frame, formula = with_outcome(years, (years - years.mean()) / years.std()), "y ~ x + I(x^2) + I(x^3)"
    analysis = fit(described(formula, "binomial"), split(frame), enforce=True)
    reference = pooled_fit(formula, [frame.assign(x=frame.x - 2020)], "binomial")
    assert abs(analysis["main"].params.iloc[3] - reference.params.iloc[3]) < 0.08 * reference.bse.iloc[3]
    assert analysis.rounds <= 6


def test_an_offset_too_large_to_be_a_logarithm_is_refused_before_anything_is_sent(fit):
    sites = [site.assign(people=(site.years * 5000).round()) for site in hospitals()]
    with pytest.raises(DataError, match=r"lacks its log.*offset\(log\(people\)\)"):
        fit(described("visits ~ age + offset(people)", "poisson"), sites)


def test_a_small_offset_without_its_log_is_remarked_on(fit):
    sites = [site.assign(log_years=np.log(site.years)) for site in hospitals()]
    assert "write offset(log(years))" in fit(described("visits ~ age + offset(years)", "poisson"), sites).summary()
    assert "write offset" not in fit(described("visits ~ age + offset(log_years)", "poisson"), sites).summary()
