"""No patient's time, outcome or covariates can be read by differencing intervals, groups or rounds."""

import numpy as np
import pytest
from support.attacks import BINARY, disclose, unguarded, wards

from veilfit.errors import StudyError
from veilfit.stats.riders.base import Entry
from veilfit.stats.survival.cox_start import PieceSum

COX = "Surv(days, died) ~ hiv + sbp"


def followed():
    """Nobody leaves between days 200 and 210 but the patient with HIV and an sbp of 187, who dies on day 203."""
    rng, sites = np.random.default_rng(1), wards()
    for site in sites:
        days = rng.exponential(300, len(site)).round() + 1
        site["days"] = np.where(days > 200, days + 10, days)
    sites[1].loc[0, ["days", "died"]] = 203, 1
    return sites


def cox(breaks):
    return {"models": {"main": {"formula": COX, "family": "cox", "breaks": breaks}}}


def curves(**breaks):
    entries = {name: {"formula": "Surv(days, died) ~ hiv", "breaks": own} for name, own in breaks.items()}
    return {"models": {}, "curves": entries, "columns": {"hiv": BINARY}}


def natural_information(step, sums):
    size = len(step.trial.point)
    along = np.array(
        [[float(sums.get(Entry("information", min(i, j), max(i, j)), 0)) for j in range(size)] for i in range(size)]
    )
    inverse = np.linalg.inv(step.trial.axes)
    return inverse.T @ along @ inverse


def test_a_narrow_interval_does_not_give_its_one_death(make_world):
    sites, keys = followed(), cox([100, 200, 210, 400])

    def pieces(run):
        disclosure = run(make_world(), sites, "", **keys)
        (start,) = (sums for name, sums in disclosure.rounds[1].totals.items() if name.startswith("start"))
        (breaks,) = disclosure.analysis["main"].estimate.baseline.breaks
        return breaks, [
            [float(start[PieceSum(name, at)]) for at in range(len(breaks) + 1)] for name in ("events", "time")
        ]

    _, (events, time) = pieces(unguarded)
    assert (events[2], time[2] % 10) == (1, 3)
    breaks, (events, _) = pieces(disclose)
    assert not {200, 210} <= set(breaks)
    assert min(events) > 3


def test_sums_by_interval_do_not_give_the_time_of_a_levels_last_member(make_world):
    sites = followed()
    for site in sites:
        site.loc[site.hiv == 1, "days"] = site.days % 200 + 1
    sites[1].loc[0, ["days", "died"]] = 437, 1
    keys = {
        "models": {
            "main": {"formula": "Surv(days, died) ~ hiv", "family": "cox", "breaks": [60, 120, 200, 300, 400, 600]}
        }
    }

    def read(run):
        step, sums = run(make_world(), sites, "", **keys).steps()[-1]
        information, (constant, slope) = natural_information(step, sums), step.setting.whitening[:, 0]
        with_hiv = (information[0, 1:] - constant * information.diagonal()[1:]) / slope / np.exp(step.trial.point[1:])
        lows, widths = step.setting.pieces.lows, step.setting.pieces.widths
        last = int(np.searchsorted(lows, 437)) - 1
        return lows[last] + widths[last - 1] * with_hiv[last] / with_hiv[last - 1]

    assert read(unguarded) == pytest.approx(437, abs=0.01)
    assert read(disclose) != pytest.approx(437, abs=1)


def test_two_sets_of_curves_cannot_cut_a_few_days_apart(make_world):
    sites, keys = followed(), curves(early=[100, 200], late=[100, 210])

    def with_hiv(run):
        return [own.groups[1] for own in run(make_world(), sites, "", **keys).analysis.curves.values()]

    early, late = with_hiv(unguarded)
    assert early.at_risk[-1] - late.at_risk[-1] == 1
    early, late = with_hiv(disclose)
    assert not (200 in early.times and 210 in late.times)


def test_nor_can_two_cohorts_of_the_same_rows(world):
    keys = curves(early=[200]) | {"models": cox([210])["models"]}
    analysis = disclose(world, followed(), "", **keys).analysis
    cuts = {*analysis["main"].estimate.baseline.breaks[0], *analysis.curves["early"].groups[0].times}
    assert len(cuts) == 1


def test_nor_a_shifted_copy_of_the_time(world):
    keys = curves(early=[200])
    keys["curves"]["late"] = {"formula": "Surv(days - 10, died) ~ hiv", "breaks": [200]}
    with pytest.raises(StudyError, match="Two times come from days"):
        world.draw_up({"title": "A study"} | keys)


def test_a_later_study_with_other_breaks_is_a_further_cohort(world):
    cohorts = [
        disclose(world, followed(), "", **curves(only=[cut])).analysis.safeguards.cohort for cut in (200, 200, 210)
    ]
    assert cohorts == ["first", "first", "further"]


def test_a_group_with_one_death_has_no_curve(make_world):
    sites = [site.assign(died=site.died * (1 - site.hiv)) for site in followed()]
    sites[1].loc[0, "died"] = 1
    keys = curves(only=[100, 200, 300])
    assert unguarded(make_world(), sites, "", **keys).analysis.curves["only"].groups[1].events == 1
    guarded = disclose(make_world(), sites, "", **keys)
    assert guarded.analysis.curves["only"].withheld == ("1",)
    assert not any(total for key, total in guarded.rounds[1].totals["curves.only"].items() if key.group == 1)


def test_a_rare_rows_expected_events_are_rounded_in_every_round(world):
    sites = [site.assign(a=(site.index < 15) * 1, b=site.index.isin(range(15, 30)) * 1) for site in followed()]
    sites[1].loc[0, "b"] = 1
    keys = {"models": {"main": {"formula": "Surv(days, died) ~ a + b + sbp", "family": "cox", "breaks": [300]}}}
    ratios = []
    for step, sums in disclose(world, sites, "", **keys).steps():
        whitening, information = step.setting.whitening, natural_information(step, sums)
        # The constant's own sums lie along the hazards, which gives back the uncentred products.
        to_raw = np.linalg.inv(np.column_stack([whitening, [1, 0, 0, 0]]))
        pooled = np.vstack([np.eye(3, 4), np.tile([0, 0, 0, 1], (len(information) - 3, 1))])
        seen = (to_raw.T @ pooled.T @ information @ pooled @ to_raw)[1, 2]
        eta = np.array([1, 1, 1, 187]) @ whitening @ step.trial.point[:3]
        ratios.append(seen / (np.exp(eta + step.trial.point[3]) * 203))
    assert max(abs(np.log(ratios))) > 1e-3
    assert np.ptp(np.log(ratios)) > 1e-4


def test_the_screen_counts_times_only_with_noise(make_world):
    def tail(run):
        counts = list(run(make_world(), followed(), COX, "cox").rounds[0].totals["leavers by days"].values())
        return counts[-12:]

    assert not any(tail(unguarded))
    assert np.count_nonzero(tail(disclose)) > 3


def test_stratified_by_site_the_one_event_is_withheld_too(world):
    sites = [site.assign(died=0) for site in followed()]
    sites[1].loc[0, "died"] = 1
    guarded = disclose(world, sites, COX, "cox", site_effects=True)
    assert not any(name.startswith("start") for seen in guarded.rounds for name in seen.requests)
    assert guarded.steps() == []
