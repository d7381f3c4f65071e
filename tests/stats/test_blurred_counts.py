"""Table 1's quantiles, the pooled AUC and the calibration, with default rules."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.clinic import COLUMNS, hospitals, pooled_fit
from support.world import described, split

SHAPES = {
    "age": lambda rng, n: rng.normal(61, 12, n).round(),
    "ph": lambda rng, n: rng.normal(7.38, 0.06, n).round(2),
    "sodium": lambda rng, n: rng.normal(139, 4, n).round(),
    "year": lambda rng, n: rng.integers(2005, 2024, n),
    "crp": lambda rng, n: rng.lognormal(2, 1.1, n).round(1),
    "change": lambda rng, n: rng.normal(-2, 5, n),
    "depth": lambda rng, n: -rng.gamma(5, 3, n),
    "mostly_zero": lambda rng, n: rng.exponential(2, n).round(1) * (rng.random(n) < 0.6),
    "score": lambda rng, n: rng.choice([60, 70, 80, 90, 100], n, p=[0.1, 0.3, 0.25, 0.25, 0.1]),
}


def assert_quartiles(row, values, slack):
    for key, share in (("q1", 0.25), ("median", 0.5), ("q3", 0.75)):
        assert (values < row[key] - 1e-9).mean() - slack <= share <= (values <= row[key] + 1e-9).mean() + slack, (
            row,
            key,
        )


@pytest.mark.parametrize("rows", [600, 30_000])
def test_quartiles_of_many_shapes_are_within_two_points_and_the_noise(fit, rows):
    rng = np.random.default_rng(rows)
    frame = pd.DataFrame({name: draw(rng, rows) for name, draw in SHAPES.items()})
    table = fit(described("age ~ " + " + ".join(list(SHAPES)[1:]), screen=True), split(frame), enforce=True).table1()
    for name in SHAPES:
        assert_quartiles(table[table.variable == name].iloc[0], frame[name], 0.02 + 22 / rows)


def test_described_variables_by_group_with_their_missing_counts(fit):
    sites = [site.assign(creat=site.creat.mask(site.index % 5 == 0)) for site in hospitals(rows=500)]
    settings = described(
        "stay ~ age + log(years)", columns=COLUMNS, screen=True, table_by="sex", describe=["creat", "arm"]
    )
    analysis, everyone = fit(settings, sites, enforce=True), pd.concat(sites)
    table = analysis.table1().fillna({"group": "all"}).set_index(["variable", "group"]).sort_index()
    assert (analysis["main"].nobs, analysis.rounds) == (len(everyone), 2)
    for group, rows in [("all", everyone), *everyone.groupby("sex")]:
        for name in ("age", "years", "creat"):
            assert_quartiles(table.loc[[(name, group)]].iloc[0], rows[name].dropna(), 0.02 + 32 / len(rows))
        creat = table.loc[[("creat", group)]].iloc[0]
        assert (creat["mean"], creat.missing) == (
            pytest.approx(rows.creat.mean(), abs=0.002),
            pytest.approx(rows.creat.isna().sum(), abs=2),
        )
        assert table.loc[[("arm", group)]].n.tolist() == pytest.approx(
            rows.arm.value_counts().sort_index().tolist(), abs=1
        )


def test_one_round_takes_them_from_declared_ranges_or_goes_without(fit):
    sites = hospitals(rows=500)
    settings = described("stay ~ age + sex", columns=COLUMNS | {"age": {"range": [0, 110]}}, table_by="sex")
    analysis = fit(settings, sites, enforce=True)
    overall = analysis.table1().query("group.isna()").set_index("variable")
    assert (analysis.rounds, analysis.safeguards.exact) == (1, True)
    assert_quartiles(overall.loc["age"], pd.concat(sites).age, 0.04)
    assert np.isnan(overall.loc["stay", "median"])


def test_no_quartile_is_given_with_under_ten_rows_beyond_it(fit):
    table = fit(
        described("stay ~ age", screen=True, exact=True), hospitals(rows=2)[:2] + hospitals(rows=16)[:1]
    ).table1()
    assert table.q1.isna().all()
    assert table.q3.isna().all()


def test_the_pooled_auc_and_calibration(fit):
    sites = [
        site.assign(age=site.age + 25 * site.died * (site.index % 2) + 15 * site.site) for site in hospitals(rows=1000)
    ]
    ours = fit(described("died ~ age + creat", "binomial"), sites, enforce=True)["main"]
    risks, died = pooled_fit("died ~ age + creat", sites, "binomial").fittedvalues, pd.concat(sites).died.to_numpy()
    auc = stats.mannwhitneyu(risks[died == 1], risks[died == 0]).statistic / died.sum() / (1 - died).sum()
    assert ours.statistics["pooled_auc"] == pytest.approx(auc, abs=0.02)
    groups, order = ours.estimate.calibration, np.argsort(risks.to_numpy())
    assert 5 <= len(groups) <= 10
    for group, rows in zip(groups, np.split(order, np.cumsum([group.rows for group in groups])[:-1]), strict=True):
        assert (group.predicted, group.observed) == pytest.approx((risks[rows].mean(), died[rows].mean()), abs=0.07)
