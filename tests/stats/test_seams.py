"""A new family, and a new statistic, are each one class and one line that registers it. See docs/development.md."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from support.clinic import hospitals, pooled_fit
from support.world import described

import veilfit
from veilfit import StudyError, schedule
from veilfit.stats.families import FAMILIES
from veilfit.stats.families.base import ExtraDerivatives, Family, RowFit, Start
from veilfit.stats.statistics.base import Statistic
from veilfit.stats.sums.slots import Named, wide_slot

SITES = hospitals()


class NormalByLikelihood(Family):
    """Its answers are known in closed form, and it has a parameter beyond the coefficients."""

    name = "normal-ml"
    title = "normal"

    def most_extras(self, levels):
        return 1

    def summarise_extras(self, values, errors):
        return {"log_sigma": float(values[0])}

    def mean(self, eta):
        return eta

    def start(self, outcome):
        return Start(0, 0.99, 1, extra=(0.0,))

    def fit_rows(self, outcomes, eta, extra=None):
        residuals, precision = outcomes - eta, math.exp(-2 * extra[0])
        squares = precision * residuals**2
        derivatives = ExtraDerivatives(
            scores=np.array([squares - 1]),
            cross_information=np.array([2 * precision * residuals]),
            information=lambda weights: np.array([[2 * squares @ weights]]),
        )
        log_likelihoods = -(squares + math.log(2 * math.pi)) / 2 - extra[0]
        return RowFit(log_likelihoods, squares, precision * residuals, np.full_like(eta, -2 * extra[0]), derivatives)

    def site_intercept(self, outcomes, eta, weights, extra):
        return float(np.average(outcomes - eta, weights=weights))


class LongStays(Statistic):
    id = "long-stays/1"
    stage = "moments"
    sentence = "The number of stays of over ten days."
    layout = {Named("long"): wide_slot()}
    singles_out = ()

    @classmethod
    def needed_by(cls, spec, owners):
        return [cls(spec, owners)] if "stay" in spec.column else []

    def start(self, earlier):
        return None

    def request(self, state):
        return True if state is None else None

    def contribute(self, request, site):
        return {Named("long"): Fraction(float(site.weights @ (site.values["stay"] > 10)))}

    def update(self, state, totals):
        return round(totals[Named("long")])

    def tidy(self, result):
        return [{"stays over ten days": result}]


@pytest.mark.parametrize("site_effects", [False, True])
def test_a_new_family_with_a_parameter_of_its_own(fit, monkeypatch, site_effects):
    monkeypatch.setitem(FAMILIES, NormalByLikelihood.name, NormalByLikelihood())
    analysis = fit(described("stay ~ age + years", "normal-ml", site_effects=site_effects, exact=True), SITES)
    ours, reference = analysis["main"], pooled_fit("stay ~ age + years" + " + C(site)" * site_effects, SITES)
    shrinkage = math.sqrt(reference.df_resid / reference.nobs)
    assert list(ours.params) == pytest.approx(list(reference.params[ours.params.index]), rel=1e-6)
    assert list(ours.bse) == pytest.approx(list(reference.bse[ours.params.index] * shrinkage), rel=1e-6)
    assert ours.statistics["log_sigma"] == pytest.approx(math.log(reference.ssr / reference.nobs) / 2, rel=1e-6)
    assert ours.statistics["log_likelihood"] == pytest.approx(reference.llf)
    assert "log_sigma" in analysis.summary()
    assert "normal" in analysis.to_html()


def test_a_new_statistic_is_described_pooled_and_reported(world, monkeypatch):
    monkeypatch.setattr(schedule, "STATISTICS", [*schedule.STATISTICS, LongStays])
    study, pages = world.draw_up(described("stay ~ age")), []
    world.reply(study, 0, SITES[0], consent=lambda consent: not pages.append(str(consent)))
    assert LongStays.sentence in pages[0]
    analysis, expected = world.run(study, SITES), int((pd.concat(SITES).stay > 10).sum())
    assert analysis.to_dict()["statistics"] == {"long-stays/1": [{"stays over ten days": expected}]}
    assert f"{expected}" in analysis.summary().partition("stays over ten days")[2]

    monkeypatch.undo()
    with pytest.raises(StudyError, match="another release"):
        veilfit.Study.from_json(study.to_json())


def test_an_unknown_family_is_refused_and_not_taken_for_another(world):
    with pytest.raises(StudyError, match="should be gaussian, binomial, poisson"):
        veilfit.Study.from_json(world.draw_up(described(family="poisson")).to_json().replace('"poisson"', '"tweedie"'))
