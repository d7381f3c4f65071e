"""For each rule: what a researcher could read if it were waived, and then that it refuses."""

import numpy as np
import pandas as pd
import pytest
from support.world import described, line

import veilfit
from veilfit import Policy, PrivacyError, StudyError
from veilfit.safeguards.leverage import exact_leverages


def disclosed(world, settings, sites):
    """The totals, with every rule off and under a data set's name of their own."""
    return world.run(world.draw_up(settings), sites, dataset="shown").sums()


def assert_refused(make_world, settings, site, waiver, also=()):
    world = make_world()
    study = world.draw_up(settings)
    with pytest.raises(PrivacyError, match=f"--waive {waiver}"):
        world.reply(study, 0, site, waive=also)
    assert veilfit.history(home=world.owners[0]) == []
    assert world.reply(study, 0, site, waive=[waiver, *also])


def test_a_tiny_site_is_its_rows(world, make_world):
    sites = [line(0, rows=1), line(1), line(2)]
    totals = disclosed(world, described(), sites)
    assert totals["sum of y"] - sites[1].y.sum() - sites[2].y.sum() == pytest.approx(sites[0].y[0])
    assert_refused(make_world, described(), line(rows=9), "min-rows")
    assert world.check(world.draw_up(), line(rows=10), dataset="other").ok


def test_many_terms_let_the_outcomes_be_solved_for(world, make_world):
    names = [f"x{i}" for i in range(10)]
    settings, rng = described("y ~ " + "+".join(names)), np.random.default_rng(0)
    sites = [pd.DataFrame(rng.normal(size=(rows, 11)), columns=[*names, "y"]) for rows in (4, 3, 3, 32, 33)]
    totals, pooled = disclosed(world, settings, sites[:3]), pd.concat(sites[:3])
    known_x_by_y = [totals[f"sum of {name}:y"] for name in names]
    assert np.linalg.solve(pooled[names].T, known_x_by_y) == pytest.approx(pooled.y.to_numpy())
    assert_refused(make_world, settings, sites[3], "terms")
    assert world.check(world.draw_up(settings), sites[4], dataset="other").ok


@pytest.mark.parametrize(("big", "other"), [("x", "y"), ("y", "x")])
def test_a_row_of_high_leverage_shows_through(world, make_world, big, other):
    sites = [line(seed) for seed in range(3)]
    sites[0].loc[7, big] = 1e9
    totals = disclosed(world, described(), sites)
    assert totals["sum of x:y"] / totals[f"sum of {big}"] == pytest.approx(sites[0].loc[7, other], rel=1e-4)
    assert "row 8 of data (1.0000)" in str(world.check(world.draw_up(), sites[0]))
    assert_refused(make_world, described(), sites[0], "leverage")


def test_leverage_equals_numpys_across_blocks_and_with_collinear_columns(world):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)).round(3), columns=list("aby"))
    frame.loc[2500, "b"], frame.loc[10, "a"] = 100, 500
    frame["c"] = 2 * frame.a
    blocks = [frame[start : start + 500] for start in range(0, 3000, 500)]
    review = world.check(world.draw_up(described("y ~ a + b + c")), blocks)
    hats = (np.linalg.qr(frame[list("aby")].assign(one=1))[0] ** 2).sum(axis=1)
    suspects = review.scan.cohorts[0].profile.suspects
    leverages = exact_leverages(
        review.schedule.cohorts[0].moments.monomials.basis, review.scan.cohorts[0].gram, suspects.values, range(5)
    )
    assert sorted(leverages)[-2:] == pytest.approx(hats[[2500, 10]])
    assert suspects.place(leverages.argmax()) == "row 11 of data[0]"


def test_a_constant_column_marks_the_sites_own_sums(world, make_world):
    settings, sites = described("y ~ x + mine"), [line(seed).assign(mine=int(seed == 0)) for seed in range(3)]
    assert disclosed(world, settings, sites)["sum of mine:y"] == pytest.approx(sites[0].y.sum())
    assert_refused(make_world, settings, sites[0], "constant:mine")


@pytest.mark.parametrize("columns", [{}, {"g": {"levels": [0, 1]}}])
def test_a_category_of_two_rows_gives_each_the_others_value(world, make_world, columns):
    settings, sites = described("y ~ x + g", columns=columns), [line(seed).assign(g=0) for seed in range(3)]
    sites[0].loc[:1, "g"] = 1
    total = disclosed(world, settings, sites)["sum of g[1]:y" if columns else "sum of g:y"]
    assert total - sites[0].y[0] == pytest.approx(sites[0].y[1])
    assert_refused(make_world, settings, sites[0], "rare:g")
    sites[0].loc[2, "g"] = 1
    assert world.check(world.draw_up(settings), sites[0], dataset="other").ok


def crossed():
    site = line(rows=40).assign(a=[0, 1] * 20, b=[0] * 20 + [1, 0] * 8 + [1] * 4)
    assert ((site.a == 1) & (site.b == 1)).sum() == 2
    return site


def test_a_crossing_that_is_a_term_is_checked(world, make_world):
    settings, site = described("y ~ a * b"), crossed()
    others = [line(seed).assign(a=0, b=1) for seed in (1, 2)]
    assert disclosed(world, settings, [site, *others])["sum of a:b:y"] == pytest.approx(
        site.y[site.a * site.b == 1].sum()
    )
    assert_refused(make_world, settings, site, "rare:a:b")


def test_a_pair_in_no_model_refuses_nothing(world):
    def refusals(formula, data, **settings):
        return [each.waiver for each in world.check(world.draw_up(described(formula, **settings)), data).refusals]

    assert refusals("y ~ a + b", crossed()) == refusals("y ~ a + b", crossed(), robust=True) == []
    # The first part alone would make x a category too.
    assert refusals("y ~ a:b:x", [crossed()[:20].assign(x=1), crossed()[20:]])[0] == "rare:a:b"


def test_a_level_that_the_site_lacks_is_fine(world):
    study = world.draw_up(described("y ~ g", columns={"g": {"levels": list("abc")}}))
    assert world.check(study, line().assign(g=list("bc") * 15)).ok


def test_a_policy_file_tightens_or_waives_but_cannot_loosen(world):
    study, path = world.draw_up(), world.owners[0].path / "policy.toml"
    path.write_text("min_rows = 50")
    assert [each.rule for each in world.check(study, line()).refusals] == ["min-rows"]
    assert world.check(study, line(), policy=Policy()).ok
    path.write_text('min_rows = 50\nwaive = ["min-rows"]')
    assert world.check(study, line()).ok
    for text, cause in (
        ("min_rows = 2", "min_rows"),
        ("min_row = 20", "Did you mean 'min_rows'"),
        ('waive = ["rare"]', "rare:COLUMN"),
    ):
        path.write_text(text)
        with pytest.raises(StudyError, match=cause):
            world.check(study, line())


def test_a_policy_file_of_the_first_release_loads(world):
    waivers = ["pins", "min-rows", "terms", "leverage", "same-roster", "same-rows", "one-quorum", "constant:x"]
    waivers += ["rare:x", "rare:a:b"]
    limits = {"min_rows": 40, "rows_per_term": 5, "max_leverage": 0.9, "min_cell": 5}
    limits |= {"min_row_difference": 20, "pinned_owners": 3}
    lines = [f"{key} = {value}" for key, value in (limits | {"waive": waivers}).items()]
    (world.owners[0].path / "policy.toml").write_text("\n".join(lines))
    review = world.check(world.draw_up(), line())
    assert review.policy == Policy(**limits, waive=waivers)
    assert ({each.rule for each in review.findings}, review.ok) == ({"pins", "min-rows"}, True)


def test_each_owner_must_waive_an_exact_study(make_world):
    assert_refused(make_world, described(exact=True), line(), "exact")


def test_a_study_cannot_waive(world):
    with pytest.raises(StudyError, match="waive: unknown key"):
        world.draw_up(described(waive=["leverage"]))


def test_a_researchers_puppets_would_read_an_owner_who_pinned_nobody(world):
    # The other two are the researcher's own, so it knows what they added.
    sites = [line(seed) for seed in range(3)]
    assert disclosed(world, described(), sites)["sum of y"] - sites[1].y.sum() - sites[2].y.sum() == pytest.approx(
        sites[0].y.sum()
    )


@pytest.mark.parametrize("stranger", ["researcher", "owner"])
def test_an_owner_refuses_parties_that_it_has_not_pinned(world, stranger):
    card = (world.researcher if stranger == "researcher" else world.owners[1]).card
    veilfit.trust([card], home=world.owners[0], remove=True)
    with pytest.raises(PrivacyError, match=f"(?s){card.name}.*veilfit trust"):
        world.reply(world.draw_up(), 0, line())


def test_the_researcher_does_not_count_as_another_owner(world):
    with pytest.raises(PrivacyError, match="2 owners besides you and the researcher"):
        world.reply(world.draw_up(owners=[*world.owners[:2], world.researcher]), 0, line())


def test_a_name_proves_nothing(world):
    double = veilfit.Home(world.folder / "double")
    veilfit.init("Owner 1", home=double)
    with pytest.raises(PrivacyError, match="Not pinned: Owner 1"):
        world.reply(world.draw_up(owners=[world.owners[0], double, world.owners[2]]), 0, line())
    with pytest.raises(StudyError, match="name of another pinned party"):
        veilfit.trust([double.card], home=world.owners[0])


@pytest.mark.parametrize("rows", [120, 6000])
def test_terms_that_a_fit_would_alias_cannot_hide_a_row(world, rows):
    """With ten years, a polynomial of degree nine singles out the year that has one row."""
    site = line(rows=rows).assign(x=[2010, *(2011 + i % 9 for i in range(rows - 1))])
    formula = "y ~ x + " + " + ".join(f"I(x^{power})" for power in range(2, 10))
    study = world.draw_up(described(formula, columns={"x": {"range": [2000, 2030], "decimals": 0}}, exact=True))
    assert "row 1 of data (1.0000)" in str(world.check(study, site))


def test_a_sum_of_two_float_columns_is_no_cause_for_refusal(world):
    site = line(rows=200).assign(z=line(1, rows=200).x).eval("total = x + z")
    assert world.check(world.draw_up(described("y ~ x + z + total")), site).ok
