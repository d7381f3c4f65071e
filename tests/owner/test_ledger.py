"""Two totals can be subtracted. Each test shows that first, and then the refusal."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.world import described, line, own_sums

import veilfit
from veilfit import ChainError, FitError, PrivacyError, Site
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import make_submission

SITES = [line(seed) for seed in range(4)]
FLEET = described(guardians=["unused"], quorum=3, deadline="1h")


def total(world, sites):
    return world.run(world.draw_up(owners=world.owners[: len(sites)]), sites).sums()["sum of y"]


def test_a_roster_less_one_owner_would_expose_that_owner(make_world):
    world = make_world(owners=4)
    assert total(world, SITES) - total(world, SITES[:3]) == pytest.approx(SITES[3].y.sum())


@pytest.mark.parametrize(("first", "second"), [(4, 3), (3, 4)])
def test_the_same_data_goes_only_to_the_same_roster(make_world, first, second):
    world = make_world(owners=4)
    world.reply(world.draw_up(owners=world.owners[:first]), 0, SITES[0])
    assert world.reply(world.draw_up(owners=world.owners[:first][::-1]), 0, SITES[0][::-1])
    other = world.draw_up(described("y ~ z"), owners=world.owners[:second])
    with pytest.raises(PrivacyError, match="same-roster"):
        world.reply(other, 0, SITES[0].rename(columns={"x": "z"}))
    assert world.reply(other, 0, line(9).rename(columns={"x": "z"}), dataset="spring")


def test_renaming_columns_in_the_study_does_not_hide_the_data(world):
    world.reply(world.draw_up(), 0, SITES[0])
    with pytest.raises(PrivacyError, match="same-rows"):
        world.reply(world.draw_up(described("b ~ a")), 0, SITES[0][1:], site=Site(columns={"a": "x", "b": "y"}))


def test_a_named_data_set_has_a_ledger_too(world):
    world.reply(world.draw_up(), 0, SITES[0], dataset="Spring")
    for dataset in ("spring ", None):
        assert not world.check(world.draw_up(), SITES[0][1:], dataset=dataset).ok
    assert world.check(world.draw_up(), SITES[1], dataset="autumn").ok


def test_one_row_more_would_expose_that_row(world):
    assert total(world, SITES[:3]) - total(world, [SITES[0][1:], *SITES[1:3]]) == pytest.approx(SITES[0].y[0])


@pytest.mark.parametrize(
    ("data", "settings", "is_allowed"),
    [
        (SITES[0][9:], {}, False),
        (SITES[0][10:], {}, True),
        (pd.concat([SITES[0], line(9, rows=9)]), {}, False),
        (pd.concat([SITES[0], line(9, rows=10)]), {}, True),
        (SITES[0].assign(y=[SITES[0].y[0] + 0.001, *SITES[0].y[1:]]), {}, False),
        (SITES[0].assign(y=SITES[0].y[[1, 0, *range(2, 30)]].to_numpy()), {}, False),
        (SITES[0], {"missing": [str(SITES[0].y[0])]}, False),
        (SITES[0].assign(z=SITES[1].x), {"formula": "y ~ z + I(x^2)"}, True),
    ],
)
def test_the_same_data_keeps_its_rows_or_changes_by_ten(world, data, settings, is_allowed):
    world.reply(world.draw_up(), 0, SITES[0])
    refusals = world.check(world.draw_up(described(**settings)), data).refusals
    assert [each.rule for each in refusals] == ([] if is_allowed else ["same-rows"])


@pytest.mark.parametrize(("first", "second"), [(FLEET, FLEET), (FLEET, None), (None, FLEET)])
def test_data_in_a_quorum_study_enters_no_other(make_world, first, second):
    """The set that a quorum study closes with is not the owner's to choose, so it could be any roster."""
    world = make_world(guardians=1)
    world.reply(world.draw_up(first), 0, SITES[0])
    with pytest.raises(PrivacyError, match="one-quorum"):
        world.reply(world.draw_up(second), 0, SITES[0])


def test_two_submissions_under_the_same_pads_would_expose_their_difference(world):
    study = world.draw_up()
    key, packing = world.key(study), study.packing(1)
    sums = [own_sums(world.check(study, data)) for data in (SITES[0], SITES[0][1:])]
    sent = [make_submission(study, world.owners[0].identity, 1, NO_INPUT, each) for each in sums]
    difference = [
        (a - b) % key.public.n for a, b in zip(*(key.decrypt(each.ciphertexts) for each in sent), strict=True)
    ]
    assert packing.unpack(difference, 0)[1] / 10**60 == SITES[0].x[0]

    first = world.reply(study, 0, SITES[0])
    assert world.reply(study, 0, SITES[0][::-1]) == world.reply(study, 0, None) == first
    with pytest.raises(PrivacyError, match="Other rows"):
        world.reply(study, 0, line(9, rows=60), waive=["same-rows"], dataset="new")


def test_a_decline_lets_the_rest_go_on(make_world, anvil):
    world = make_world(*anvil, owners=4)
    study = world.open()
    for i in range(2):
        world.submit(study, i, SITES[i])
    with pytest.raises(PrivacyError, match="same-roster"):
        world.submit(world.open(owners=world.owners[:3]), 0, SITES[0])

    veilfit.decline(study, home=world.owners[3], rpc=world.rpc)
    with pytest.raises(FitError, match="Owner 3 declined"):
        world.analyze(study)
    with pytest.raises(ChainError, match="Nothing was signed"):
        world.submit(study, 2, SITES[2])
    with pytest.raises(PrivacyError, match="declined the study"):
        world.submit(study, 3, SITES[3])

    again = world.open(owners=world.owners[:3])
    for i in range(3):
        world.submit(again, i, SITES[i])
    assert world.analyze(again)["main"].nobs == 90


def test_a_decline_counts_only_for_its_own_study_and_signer(make_world):
    world = make_world(owners=4)
    study, other = world.draw_up(), world.draw_up()
    world.reply(study, 0, SITES[0])
    for decline, is_enough in (
        (other.decline(world.owners[3].identity), False),
        (study.decline(world.researcher.identity), False),
        (study.decline(world.owners[3].identity), True),
    ):
        assert world.check(world.draw_up(owners=world.owners[:3], declines=[decline]), SITES[0]).ok == is_enough


def test_bytes_that_left_count_though_never_mined(world):
    study = world.draw_up()
    world.reply(study, 0, SITES[0])
    with pytest.raises(PrivacyError, match="cannot decline"):
        veilfit.decline(study, home=world.owners[0], output=world.folder / "decline.json")
    (entry,) = veilfit.history(home=world.owners[0])
    assert (entry.study, entry.kind, entry.contribution.rows) == (study.id, "moments", 30)


def test_check_knows_what_was_signed(world):
    study = world.draw_up()
    world.reply(study, 0, SITES[0])
    assert world.check(study, SITES[0]).ok
    assert (world.check(study, SITES[1]).ok, "Other rows" in str(world.check(study, SITES[1]))) == (False, True)


def test_a_large_file_of_short_lines_has_one_fingerprint_in_any_order(world, tmp_path):
    study, rows = (
        world.draw_up(),
        pd.DataFrame(np.random.default_rng(0).integers(0, 10, (1_500_000, 2)), columns=["x", "y"]),
    )
    pl.DataFrame(dict(rows)).write_csv(tmp_path / "rows.csv")
    assert world.check(study, tmp_path / "rows.csv").contribution() == world.check(study, rows[::-1]).contribution()


def test_an_offline_owner_does_not_spend_its_data_on_an_expired_study(make_world):
    world = make_world(guardians=1)
    with pytest.raises(veilfit.StudyError, match="deadline has passed"):
        world.reply(world.draw_up(FLEET, deadline=1000), 0, SITES[0])
