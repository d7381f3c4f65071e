"""Leaks through the totals' many digits. Each test reads people out with the safeguard off, and fails with it on."""

import numpy as np
import pandas as pd
import pytest
from support.attacks import AGES, disclose, log_powers, unguarded, wards, whole_numbers

from veilfit.errors import PrivacyError, StudyError

LOGS = ["log(age)", "log(age)^2", "log(age)^3", "log(age)^4"]


def histogram(sites, ages=AGES):
    return pd.concat(sites).age.value_counts().reindex(ages, fill_value=0).tolist()


def test_sums_of_logarithms_do_not_give_the_hiv_count_at_each_age(make_world):
    sites, formula = wards(), "hiv ~ log(age) + I(log(age)^2)"
    ages = sorted(set(pd.concat(sites).age))
    cases = histogram([site[site.hiv == 1] for site in sites], ages)

    def read(sums, digits):
        people = whole_numbers(log_powers(AGES, 4), [sums[name] for name in ("rows", *LOGS)], [3] * len(AGES), digits)
        with_hiv = [sums[name] for name in ("hiv", "hiv:log(age)", "hiv:log(age)^2")]
        return people == histogram(sites), whole_numbers(
            log_powers(ages, 2), with_hiv, [0] * len(ages), digits
        ) == cases

    assert read(unguarded(make_world(), sites, formula).sums, 57) == (True, True)
    guarded = disclose(make_world(), sites, formula).sums
    assert [read(guarded, digits) for digits in (3, 20, 57)] == [(False, False)] * 3


def test_later_rounds_do_not_give_the_histogram_of_ages(make_world):
    sites = [site.assign(age=site.age.clip(45, 75)) for site in wards()]
    ages = np.arange(45, 76)

    def read(disclosure, digits):
        weights, totals = [], []
        for step, sums in disclosure.steps():
            columns = step.setting.whitening.T @ np.array([np.ones(len(ages)), ages])
            chances, along = 1 / (1 + np.exp(-step.trial.point @ columns)), step.trial.axes.T @ columns
            for key in (key for key in sums if getattr(key, "name", "") == "information"):
                weights.append((chances * (1 - chances) * along[key.row] * along[key.column]).tolist())
                totals.append(float(sums[key]))
        return whole_numbers(weights, totals, [10] * len(ages), digits)

    assert read(unguarded(make_world(), sites, "died ~ age", "binomial"), 13) == histogram(sites, ages)
    guarded = disclose(make_world(), sites, "died ~ age", "binomial")
    assert histogram(sites, ages) not in [read(guarded, digits) for digits in (3, 5, 7, 13)]


def test_powers_of_a_logged_patient_number_do_not_name_the_patients_with_hiv(make_world):
    sites = wards((30, 30, 30))
    everyone = pd.concat(sites)

    def formula(powers):
        return "hiv ~ " + " + ".join(f"I(log(id)^{power})" for power in range(1, powers + 1))

    def read(sums, powers, digits):
        names = ["hiv", "hiv:log(id)", *(f"hiv:log(id)^{power}" for power in range(2, powers + 1))]
        return whole_numbers(log_powers(everyone.id, powers), [sums[name] for name in names], [0] * 90, digits)

    assert read(unguarded(make_world(), sites, formula(8)).sums, 8, 57) == everyone.hiv.tolist()
    with pytest.raises(StudyError, match="8 terms are built on 'id', and the most is 6"):
        disclose(make_world(), sites, formula(8))
    # The most that the language allows, even if no rule refused.
    guarded = disclose(make_world(), sites, formula(6), enforce=False).sums
    assert everyone.hiv.tolist() not in [read(guarded, 6, digits) for digits in (3, 20, 57)]


def with_imputed_mean():
    sites = wards()
    sites[1].loc[0, "creat"] = sites[1].creat[1:].mean()
    return sites, sites[1].creat[0]


def test_one_imputed_mean_does_not_mark_its_row(make_world):
    sites, imputed = with_imputed_mean()

    def read(sums):
        """Every other row adds whole hundredths."""
        tail = float(sums["creat:sbp"] * 100 % 1)
        return [sbp for sbp in range(60, 260) if abs((imputed * sbp * 100 - tail + 0.5) % 1 - 0.5) < 1e-7]

    assert 187 in (exposed := read(unguarded(make_world(), sites, "sbp ~ creat").sums))
    assert len(exposed) <= 6
    guarded = disclose(make_world(), sites, "sbp ~ creat")
    assert 187 not in read(guarded.sums)
    assert not guarded.analysis.safeguards.exact


def test_a_study_cannot_turn_that_jitter_off_by_declaring_the_decimals(world):
    sites = wards()
    sites[1].loc[0, "creat"] = 1.234567
    columns = {"creat": {"decimals": 6}, "sbp": {"decimals": 0}}
    with pytest.raises(PrivacyError, match="--waive digits:creat"):
        disclose(world, sites, "sbp ~ creat", columns=columns)


def test_a_logarithm_that_was_taken_beforehand_is_jittered_too(make_world):
    sites = [site.assign(age=site.age.clip(58, 63)).eval("logged = log(age)") for site in wards()]
    ages = range(58, 64)

    def read(sums):
        return whole_numbers(log_powers(ages, 2), [sums["rows"], sums["logged"], sums["logged^2"]], [50] * 6, 28)

    assert read(unguarded(make_world(), sites, "sbp ~ logged").sums) == histogram(sites, ages)
    assert read(disclose(make_world(), sites, "sbp ~ logged").sums) != histogram(sites, ages)


def test_an_owner_who_subtracts_its_own_rows_reads_no_more(make_world):
    """It knows its own weights, so it can take its whole contribution out."""
    sites, formula = wards(), "hiv ~ log(age) + I(log(age)^2)"

    def read(world, disclosure, digits):
        session = world.sessions(disclosure.analysis.study, sites[:1], enforce=False)[0]
        session.receive(world.researcher.archived(session.study)[1])
        own = {part.key: value for part, value in session.state.contribution(session._rows()).items()}
        totals = disclosure.rounds[1].totals["moments/3"]
        powers = {sum(power for _, power in key.monomial): totals[key] - own[key] for key in totals if is_of_age(key)}
        return whole_numbers(log_powers(AGES, 4), [powers[power] for power in range(5)], [2] * len(AGES), digits)

    def is_of_age(key):
        return hasattr(key, "monomial") and all(atom.column == "age" for atom, _ in key.monomial)

    world = make_world()
    assert read(world, unguarded(world, sites, formula, screen=True), 57) == histogram(sites[1:])
    world = make_world()
    guarded = disclose(world, sites, formula, screen=True)
    assert histogram(sites[1:]) not in [read(world, guarded, digits) for digits in (3, 20, 57)]


def test_a_plain_study_stays_exact(world):
    sites = wards()
    disclosure = disclose(world, sites, "sbp ~ age + I(age^2) + creat")
    assert disclosure.analysis.safeguards.exact
    assert disclosure.sums["age^2:sbp"] == sum((site.age**2 * site.sbp).sum() for site in sites)
