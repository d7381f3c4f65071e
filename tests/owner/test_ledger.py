"""Two totals can be subtracted. Each test shows that first, and then the refusal."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support.world import described, line, own_sums

import veilfit
from veilfit import ChainError, FitError, Policy, PrivacyError, Site, StudyError
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import make_submission

SITES = [line(seed) for seed in range(4)]
FLEET = described(guardians=["unused"], quorum=3, deadline="1h")
SCREENED = described(screen=True)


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
    ("data", "settings", "is_same"),
    [
        (SITES[0][1:], {}, False),
        (SITES[0][10:], {}, False),
        (pd.concat([SITES[0], line(9, rows=1)]), {}, False),
        (pd.concat([SITES[0], line(9, rows=100)]), {}, False),
        (SITES[0].assign(y=[SITES[0].y[0] + 0.001, *SITES[0].y[1:]]), {}, False),
        (SITES[0].assign(y=SITES[0].y[[1, 0, *range(2, 30)]].to_numpy()), {}, False),
        (SITES[0], {"missing": [str(SITES[0].y[0])]}, False),
        (SITES[0].assign(z=SITES[1].x), {"formula": "y ~ z + I(x^2)"}, True),
    ],
)
def test_the_same_data_keeps_its_rows_unless_the_study_has_a_screen(world, data, settings, is_same):
    def refusals(**keys):
        # A value of y as a missing code names a person, which is another rule's concern.
        review = world.check(
            world.draw_up(described(**settings, **keys)), data, waive=["exact", "identifier:y", "identifier:x"]
        )
        return [each.rule for each in review.refusals]

    world.reply(world.draw_up(), 0, SITES[0])
    assert refusals() == refusals(screen=True, exact=True) == ([] if is_same else ["same-rows"])
    assert refusals(screen=True) == []


def test_other_rows_make_a_further_cohort_with_heavy_jitter(world):
    def safeguards(sites):
        return world.run(world.draw_up(SCREENED), sites, enforce=True).safeguards

    first, same, other = map(safeguards, (SITES[:3], SITES[:3], [SITES[0][1:], *SITES[1:3]]))
    assert [each.cohort for each in (first, same, other)] == ["first", "first", "further"]
    assert first.jitter == same.jitter == 0.01
    assert other.jitter > 2 / 89**0.5


def test_a_policy_may_ask_that_cohorts_differ_by_more(world):
    world.reply(world.draw_up(), 0, SITES[0])
    study, policy = world.draw_up(SCREENED), Policy(min_row_difference=12)
    assert [each.rule for each in world.check(study, SITES[0][11:], policy=policy).refusals] == ["same-rows"]
    assert world.check(study, SITES[0][12:], policy=policy).ok


def test_the_same_data_enters_ten_studies_at_most(world):
    for _ in range(10):
        world.reply(world.draw_up(), 0, SITES[0])
    study = world.draw_up()
    with pytest.raises(PrivacyError, match=r"(?s)entered 10 studies.*--waive repeats"):
        world.reply(study, 0, SITES[0])
    assert world.check(study, SITES[1], dataset="other").ok
    assert world.reply(study, 0, SITES[0], waive=["repeats"])


def test_a_study_that_never_got_past_its_screen_binds_nobody(make_world):
    world = make_world(owners=4)
    stalled = world.draw_up(SCREENED)
    for i, site in enumerate(SITES):
        world.reply(stalled, i, site)
    fewer = [site[1:] for site in SITES[:3]]
    assert world.check(world.draw_up(owners=world.owners[:3]), fewer[0]).ok
    analysis = world.run(world.draw_up(SCREENED, owners=world.owners[:3]), fewer, enforce=True)
    assert analysis.safeguards.cohort == "first"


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


def test_after_the_screen_a_decline_goes_to_a_file_and_lets_the_rest_go_on(make_world, anvil):
    world = make_world(*anvil, owners=4)
    study, leaver, path = world.open(SCREENED), world.owners[3], world.folder / "decline.json"
    veilfit.relay(study, [world.reply(study, i, SITES[i]) for i in range(4)], home=world.researcher, rpc=world.rpc)
    screen = veilfit.export_round(study, rpc=world.rpc)
    for i in range(3):
        world.reply(study, i, SITES[i], after=screen)
    assert not world.check(world.draw_up(owners=world.owners[:3]), SITES[0]).ok

    with pytest.raises(StudyError, match=r"Add -o decline\.json"):
        veilfit.decline(study, home=leaver, rpc=world.rpc)
    veilfit.decline(study, home=leaver, output=path)
    assert [entry.kind for entry in veilfit.history(home=leaver)] == ["screen", "decline"]
    assert "`departures`" in veilfit.relay(study, [path], home=world.researcher, rpc=world.rpc).refused[0]
    with pytest.raises(PrivacyError, match="declined the study"):
        world.reply(study, 3, SITES[3], after=screen)
    with pytest.raises(PrivacyError, match="cannot decline"):
        veilfit.decline(study, home=world.owners[0], output=world.folder / "late.json")

    again = world.open(SCREENED | {"departures": str(path)}, owners=world.owners[:3])
    analysis = world.run(again, SITES[:3], enforce=True)
    assert (analysis["main"].nobs, analysis.safeguards.cohort) == (90, "first")


def test_the_others_go_on_without_an_owner_once_it_has_signed_its_leave(make_world, anvil):
    world = make_world(*anvil, owners=4)
    study, rest, path = world.open(), world.owners[:3], world.folder / "leave.json"
    world.run(study, SITES, enforce=True)
    (refusal,) = world.check(world.draw_up(SCREENED, owners=rest), SITES[0]).refusals
    assert refusal.rule == "same-roster"
    assert "together with Owner 3, whose" in refusal.message
    assert "0x" not in refusal.message

    leave = veilfit.leave(study, path, home=world.owners[3])
    assert veilfit.history(home=world.owners[3])[-1].kind == "leave"
    assert "`departures`" in veilfit.relay(study, [path], home=world.researcher, rpc=world.rpc).refused[0]
    (refusal,) = world.check(world.draw_up(owners=rest, declines=[leave]), SITES[0]).refusals
    assert "differs by Owner 3" in refusal.message
    assert "`screen = true`" in refusal.message

    analysis = world.run(world.open(SCREENED | {"departures": str(path)}, owners=rest), SITES[:3], enforce=True)
    assert (analysis["main"].nobs, analysis.safeguards.cohort) == (90, "further")


def test_a_leave_counts_only_for_its_own_data_and_signer(make_world):
    world = make_world(owners=4)
    study, other, leaver = world.draw_up(), world.draw_up(), world.owners[3].identity
    world.reply(study, 0, SITES[0])
    leave = study.decline(leaver, is_leave=True)
    for word, is_enough in (
        (other.decline(leaver, is_leave=True), False),
        (study.decline(world.researcher.identity, is_leave=True), False),
        (study.decline_with(leave.signature), False),
        (leave, True),
    ):
        assert world.check(world.draw_up(SCREENED, owners=world.owners[:3], declines=[word]), SITES[0]).ok == is_enough


def test_a_site_leaves_only_a_study_that_has_its_sums_and_only_if_they_are_safe_alone(world):
    study, small = world.draw_up(SCREENED), world.owners[0]
    with pytest.raises(StudyError, match="veilfit decline"):
        veilfit.leave(study, home=small)
    world.run(study, [line(rows=5), *SITES[1:3]], enforce=True)
    with pytest.raises(PrivacyError, match=r"(?s)only together with the others.*--waive min-rows"):
        veilfit.leave(study, home=small)
    assert veilfit.leave(study, home=small, waive=["min-rows"]).signer == small.card.address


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
    assert (
        world.check(study, tmp_path / "rows.csv").data.contributions
        == world.check(study, rows[::-1]).data.contributions
    )


def test_an_offline_owner_does_not_spend_its_data_on_an_expired_study(make_world):
    world = make_world(guardians=1)
    with pytest.raises(veilfit.StudyError, match="deadline has passed"):
        world.reply(world.draw_up(FLEET, deadline=1000), 0, SITES[0])
