"""Simulated hospitals, and statsmodels on their pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

COLUMNS = {"arm": {"levels": ["a", "b", "c"]}, "sex": {"levels": ["f", "m"]}}


def hospitals(sites=3, rows=150, seed=0):
    rng, frames = np.random.default_rng(seed), []
    for site in range(sites):
        size = rows + 10 * site
        frame = pd.DataFrame(
            {
                "age": rng.integers(20, 80, size) + 2 * site,
                "creat": rng.lognormal(0, 0.4, size).round(2),
                "years": rng.uniform(0.5, 4, size),
                "arm": rng.choice(list("abc"), size),
                "sex": rng.choice(list("fm"), size),
                "site": site,
            }
        )
        eta = 0.02 * (frame.age - 50) + 0.5 * (frame.arm == "b") - 0.4 * (frame.sex == "m") + 0.3 * site - 0.3
        frame["stay"] = (10 + 3 * eta + rng.normal(size=size) * frame.creat).round(3)
        frame["died"] = rng.binomial(1, 1 / (1 + np.exp(-eta)))
        frame["visits"] = rng.poisson(np.exp(eta) * frame.years)
        frames.append(frame)
    return frames


def pooled_fit(formula, frames, family="gaussian", offset=None, **options):
    pooled = pd.concat(frames, ignore_index=True)
    formula = formula.replace("^", "**").replace("log(", "np.log(").replace("sqrt(", "np.sqrt(")
    if family == "gaussian":
        return smf.ols(formula, pooled).fit(method="qr", use_t=True, **options)
    kind = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
    model = smf.glm(formula, pooled, family=kind, offset=None if offset is None else offset(pooled))
    # Started again from its own answer, so that the errors come from the final weights.
    return model.fit(start_params=model.fit(tol=1e-12).params, **options)


def by_our_names(values):
    return values.rename(index=lambda name: name.replace("np.", "").replace(" ** ", "^"))


def assert_same_terms(fit, reference, rel=1e-9, inflation=1):
    terms = fit.params.index
    assert list(fit.params) == pytest.approx(list(by_our_names(reference.params)[terms]), rel=rel, abs=0)
    assert list(fit.bse) == pytest.approx(list(by_our_names(reference.bse)[terms] * inflation), rel=rel, abs=0)


def assert_within_jitter(fit, frames):
    """Of the pooled fit. Each home draws its own weights, so this allows twice the bound that results state."""
    reference, terms = pooled_fit(fit.formula, frames, fit.family, cov_type="HC0"), fit.params.index
    moved = (fit.params - by_our_names(reference.params)[terms]) / by_our_names(reference.bse)[terms]
    assert list(moved) == pytest.approx([0] * len(terms), abs=0.08)
    assert fit.nobs == reference.nobs
