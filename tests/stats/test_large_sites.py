"""A site of many rows works on them in blocks and on threads, and must give what one pass would."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from support.clinic import assert_same_terms, pooled_fit
from support.world import described

from veilfit import PrivacyError
from veilfit.cores import BLOCK_ROWS
from veilfit.safeguards import leverage
from veilfit.stats.inference.newton import Trial
from veilfit.stats.likelihoods import clusters
from veilfit.stats.likelihoods.base import Setting, Step
from veilfit.stats.statistics.site import Exposure, WeightedRows
from veilfit.stats.sums.products import Turned


def site(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=rows).round(2), "b": rng.integers(0, 9, rows), "site": seed})
    frame["patient"] = rng.integers(0, rows // 6, rows)
    eta = frame.a / 2 - frame.b / 8 + rng.normal(size=rows)[frame.patient] / 2
    return frame.assign(y=rng.binomial(1, 1 / (1 + np.exp(-eta))), t=rng.exponential(np.exp(-eta)).round(1) + 0.1)


SITES = [site(4 * BLOCK_ROWS + 1000, 0), site(300, 1), site(300, 2)]


@pytest.mark.parametrize("site_effects", [False, True])
def test_logistic(fit, site_effects):
    ours = fit(described("y ~ a + b", "binomial", exact=True, site_effects=site_effects), SITES)["main"]
    assert_same_terms(ours, pooled_fit("y ~ a + b" + " + C(site)" * site_effects, SITES, "binomial"), 1e-6)


def test_jittered_sums_and_quartiles(world):
    analysis, pooled = world.run(world.draw_up(described("t ~ a + b", screen=True)), SITES, True), pd.concat(SITES)
    reference = pooled_fit("t ~ a + b", SITES, cov_type="HC0")
    assert list((analysis["main"].params - reference.params) / reference.bse) == pytest.approx([0] * 3, abs=0.08)
    assert analysis.table1().set_index("variable").loc["b", "median"] == pooled.b.median()


def test_cox_within_sites(fit):
    ours = fit(described("Surv(t, y) ~ a + b", "cox", exact=True, site_effects=True), SITES)["main"]
    pooled = pd.concat(SITES)
    model = sm.PHReg(pooled.t, pooled[["a", "b"]], pooled.y, strata=pooled.site.to_numpy(), ties="efron")
    information = -model.hessian(ours.params.to_numpy())
    assert list(np.linalg.solve(information, model.score(ours.params.to_numpy()))) == pytest.approx([0, 0], abs=1e-8)
    assert list(ours.bse) == pytest.approx(list(np.linalg.inv(information).diagonal() ** 0.5), rel=1e-6)


def test_a_mixed_model_does_not_depend_on_how_its_clusters_are_grouped(fit, monkeypatch):
    settings, sites = described("y ~ a + (1 | patient)", "binomial", exact=True), [site(900, seed) for seed in range(3)]
    whole = fit(settings, sites)["main"]
    monkeypatch.setattr(clusters, "BLOCK_ROWS", 200)
    assert_same_terms(fit(settings, sites)["main"], whole, 1e-6)


def test_one_row_among_many_that_a_rounds_weights_isolate_is_refused(world):
    study, rows = world.draw_up(described("y ~ a", "binomial", exact=True)), SITES[0].copy()
    rows.loc[40_001, "a"] = 6
    guarded = world.sessions(study, [rows], waive=["exact"])[0]._rows()[0]
    # Everyone else is certain to have no event.
    step = Step(Setting(np.eye(2), 70_000), Trial(np.array([-300.0, 50]), np.eye(2)), 1e-9)
    with pytest.raises(PrivacyError, match=r"round's weights .* row 40002 of data has leverage"):
        study.outline.schedule.cohorts[0].statistics[-1].contribute(step, guarded)


def test_the_summary_never_clears_rows_that_the_rule_would_refuse():
    rng, verdicts = np.random.default_rng(0), set()
    for _ in range(300):
        rows = int(rng.integers(4, 300))
        columns, weights = rng.standard_t(3, (3, rows)), rng.lognormal(0, rng.uniform(0, 3), rows)
        shares = [rng.normal(0, rng.uniform(0, 4), rows)]
        rounded = weights * 2 ** rng.uniform(-0.25, 0.25, rows)
        weighted = WeightedRows(columns, weights, np.full(rows, 1e6), shares)
        is_clear = leverage.is_clear(Exposure("main", rows, Turned(columns).products(rounded), shares, None))
        verdicts.add((is_clear, leverage.most_exposed(weighted, rows)[0] > leverage.LOWEST_LIMIT))
    assert verdicts == {(True, False), (False, False), (False, True)}
