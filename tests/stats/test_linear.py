import json
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from support import reference_data
from support.clinic import COLUMNS, assert_same_terms, by_our_names, hospitals, pooled_fit
from support.world import described, line, polyfit, split

import veilfit
from veilfit.stats.sums import algebra

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]


def digits(found, certified):
    error = abs(Fraction(found) - Fraction(certified)) / (abs(Fraction(certified)) or 1)
    return min(15, -math.log10(error)) if error else 15


@pytest.mark.parametrize("name", NIST)
def test_nist_through_the_chain_to_fourteen_digits(name, anvil, tmp_path):
    certified = json.loads(reference_data("nist/certified.json").read_text())[name]
    header, *rows = reference_data(f"nist/{name}.csv").read_text().splitlines()
    paths = [tmp_path / f"{i}.csv" for i in range(3)]
    for i, path in enumerate(paths):
        path.write_text("\n".join([header, *rows[i::3]]))
    fit = veilfit.rehearse(described(certified["formula"], key_bits=3072, exact=True), paths, rpc=anvil[0])["main"]

    found = [*fit.params, *fit.bse, fit.statistics["sigma"], fit.rsquared]
    expected = [
        *certified["estimates"],
        *certified["standard_deviations"],
        certified["residual_sd"],
        certified["r_squared"],
    ]
    assert min(digits(*pair) for pair in zip(found, expected, strict=True)) >= 14


@pytest.mark.parametrize(
    "formula",
    [
        "stay ~ age + I(age^2) + log(creat) + arm + sex",
        "stay ~ age + years - 1",
        "stay ~ arm + sqrt(creat) - 1",
        "log(stay) ~ arm * sex + age:years",
        "stay ~ sex + age:arm",
    ],
)
def test_every_statistic_equals_statsmodels(fit, formula):
    sites = hospitals()
    settings = described(formula, columns=COLUMNS, exact="log(" in formula or "sqrt(" in formula)
    ours, reference = fit(settings, sites)["main"], pooled_fit(formula, sites)
    assert_same_terms(ours, reference)
    terms = ours.params.index
    np.testing.assert_allclose(ours.pvalues, by_our_names(reference.pvalues)[terms], rtol=1e-8)
    np.testing.assert_allclose(ours.conf_int(0.1), by_our_names(reference.conf_int(0.1)).loc[terms], rtol=1e-9)
    covariance = by_our_names(by_our_names(reference.cov_params()).T).loc[terms, terms]
    np.testing.assert_allclose(ours.cov_params(), covariance, rtol=1e-9, atol=1e-14)
    expected = {
        "r_squared": reference.rsquared,
        "adj_r_squared": reference.rsquared_adj,
        "sigma": math.sqrt(reference.scale),
        "rss": reference.ssr,
        "df_model": reference.df_model,
        "f_statistic": reference.fvalue,
        "f_p_value": reference.f_pvalue,
        "log_likelihood": reference.llf,
        "aic": reference.aic,
        "bic": reference.bic,
    }
    assert ours.statistics == pytest.approx(expected, rel=1e-9)
    assert (ours.nobs, ours.df_resid) == (reference.nobs, reference.df_resid)


def test_an_offset_is_taken_from_the_outcome(fit):
    sites = hospitals()
    assert_same_terms(
        fit(described("stay ~ age + offset(years)"), sites)["main"], pooled_fit("I(stay - years) ~ age", sites)
    )


@pytest.mark.parametrize(
    "combine", [lambda a, b: 2 * a, lambda a, b: a + b, lambda a, b: 0 * a, lambda a, b: a * 0 + 7]
)
def test_an_aliased_term_is_named_and_the_rest_are_fitted(fit, combine):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)) * [1, 1e6, 1, 1], columns=list("abdy"))
    frame["c"] = combine(frame.a, frame.b)
    analysis = fit(described("y ~ a + b + c + d"), split(frame))
    assert analysis["main"].aliased == ("c",)
    assert analysis.to_dict()["models"]["main"]["coefficients"][3]["std_error"] is None
    assert list(analysis["main"].params.dropna()) == pytest.approx(
        list(pooled_fit("y ~ a + b + d", [frame]).params), rel=1e-8
    )


def test_the_energy_data_has_one_aliased_column(fit):
    frame = pd.read_csv(reference_data("energy.csv"))
    terms = [f"X{i}" for i in range(1, 9)]
    ours = fit(described("Y1 ~ " + "+".join(terms)), split(frame))["main"]
    reference = pooled_fit("Y1 ~ " + "+".join(each for each in terms if each != "X4"), [frame])
    assert ours.aliased == ("X4",)
    np.testing.assert_allclose(
        ours.tidy().dropna()[["estimate", "std_error"]].T, [reference.params, reference.bse], rtol=1e-9
    )


def test_tiny_and_huge_columns_side_by_side(fit):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=list("aby"))
    scaled = fit(described("y ~ a + b"), split(frame * [1e-9, 1e12, 1]))["main"]
    assert list(scaled.params * [1, 1e-9, 1e12]) == pytest.approx(
        list(pooled_fit("y ~ a + b", [frame]).params), rel=1e-12
    )


def test_order_of_rows_and_columns_and_absent_levels_change_nothing(fit):
    sites = hospitals()
    sites[1] = sites[1][sites[1].arm != "c"]
    settings = described("stay ~ arm + years", columns={"arm": COLUMNS["arm"]})
    shuffled = [site.sample(frac=1, random_state=0).iloc[:, ::-1] for site in sites[::-1]]
    ours = fit(settings, sites)["main"]
    assert ours.to_dict() == fit(settings, shuffled)["main"].to_dict()
    assert_same_terms(ours, pooled_fit("stay ~ arm + years", sites))


def test_declarations_narrow_the_slots_and_keep_the_fit(world, fit):
    names = [f"x{i}" for i in range(10)]
    formula = "y ~ " + "+".join(names)
    columns = {name: {"range": [-1000, 1000], "decimals": 4} for name in [*names, "y"]}
    wide, narrow = (described(formula, key_bits=3072, columns=each) for each in ({}, columns))
    assert [world.draw_up(each).outline.sizes[0] for each in (wide, narrow)] == [9, 3]
    sites = split(
        pd.DataFrame(np.random.default_rng(0).uniform(-1000, 1000, (120, 11)).round(4), columns=list(columns))
    )
    assert fit(wide, sites)["main"].to_dict() == fit(narrow, sites)["main"].to_dict()


def test_a_fit_with_no_residual_freedom_has_no_errors(fit):
    sites = [line(seed, rows=1) for seed in range(3)]
    ours = fit(described("y ~ x + I(x^2)"), sites)
    assert ours["main"].bse.isna().all()
    assert list(ours.fit("y ~ x").params) == pytest.approx(polyfit(sites))
    assert "NA" in ours.summary()
    assert "<h1>" in ours.to_html()


def test_the_test_of_a_gram_matrix_allows_for_rounding_and_no_more():
    error = Fraction(1, 10**60)
    for slip, expected in ((error, True), (100 * error, False)):
        gram = algebra.matrix([[Fraction(1), 1 + slip], [1 + slip, Fraction(1)]])
        assert algebra.is_positive_semidefinite(gram, error) == expected
