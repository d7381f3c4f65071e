import numpy as np
import pandas as pd
import pytest
from support import reference_data
from support.world import described

from veilfit.owner.consent import Consent


def with_cholesterol(values):
    return pd.DataFrame({"x": values, "y": np.random.default_rng(1).normal(size=len(values)).round(2)})


@pytest.mark.parametrize(("code", "rows"), [(0, 40), (999, 5), (-9, 1)])
def test_a_likely_code_for_missing_is_pointed_out_and_refuses_nothing(world, code, rows):
    values = np.random.default_rng(0).normal(240, 40, 143).round()
    values[:rows] = code
    review = world.check(world.draw_up(described(screen=True)), with_cholesterol(values))
    sentence = f"x is {code} in {rows} of 143 rows"
    assert review.ok
    assert all(sentence in text for text in (str(review), str(Consent(review, "")), review.to_dict()["notices"][0]))


def test_the_heart_hospitals_zeros_are_told_from_real_ones(world):
    review = world.check(world.draw_up(described("chol ~ oldpeak + age", screen=True)), reference_data("heart/va.csv"))
    assert [notice.split(" in ")[0] for notice in review.notices if "far from" in notice] == ["chol is 0"]


@pytest.mark.parametrize(("rows", "tolerance"), [(500, 1e-9), (400_000, 0.05)])
def test_each_numbers_distribution_is_shown(world, rows, tolerance):
    values = np.sort(np.random.default_rng(0).exponential(50, rows).round(1))
    review = world.check(world.draw_up(), with_cholesterol(values))
    summary = next(column for column in review.columns() if column["name"] == "x")
    assert [summary[key] for key in ("q1", "median", "q3")] == pytest.approx(
        np.percentile(values, [25, 50, 75]), rel=tolerance
    )
    assert (summary["min"], summary["max"], summary["mean"]) == (values[0], values[-1], pytest.approx(values.mean()))
    assert sum(summary["histogram"]) == pytest.approx(rows, abs=6)
    assert "Median" in str(review)
    assert not review.notices
