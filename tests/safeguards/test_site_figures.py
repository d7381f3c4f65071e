"""Leaks of one site's own figures."""

import itertools
import math

import pytest
from support.attacks import disclose, unguarded, wards

from veilfit.errors import PrivacyError
from veilfit.stats.sums.slots import Named

SIZES = (120, 100, 80)


def splits(deaths):
    firsts = itertools.product(range(SIZES[0] + 1), range(SIZES[1] + 1))
    return [(a, b, deaths - a - b) for a, b in firsts if 0 <= deaths - a - b <= SIZES[2]]


def deaths_of(sites):
    return tuple(int(site.died.sum()) for site in sites)


def explaining(total, part, deaths, tolerance):
    """The splits of the deaths between the sites for which a function of each site's counts adds up to the total."""
    return [split for split in splits(sum(deaths)) if abs(sum(map(part, split, SIZES)) - total) < tolerance]


def test_centred_sums_do_not_give_each_sites_deaths(make_world):
    sites = wards()
    deaths = deaths_of(sites)

    def centred_square(dead, size):
        return dead * (size - dead) / size

    def read(run):
        return float(run(make_world(), sites, "sbp ~ age + died", site_effects=True).sums["centred sum of died × died"])

    assert deaths in (exposed := explaining(read(unguarded), centred_square, deaths, 1e-9))
    assert len(exposed) <= 3
    truth, readings = sum(map(centred_square, deaths, SIZES)), [read(disclose) for _ in range(5)]
    noise = max(abs(reading - truth) for reading in readings)
    assert len(explaining(truth, centred_square, deaths, noise)) > 10


def test_no_raw_square_goes_beside_the_centred_ones(world):
    sums = disclose(world, wards(), "sbp ~ age", site_effects=True).sums
    assert "age" in sums
    assert not {"age^2", "sbp^2", "age:sbp"} & sums.keys()


def test_the_aucs_pairs_do_not_give_each_sites_deaths(make_world):
    sites = wards()
    deaths = deaths_of(sites)

    def pairs(run):
        return float(run(make_world(), sites, "died ~ age", "binomial").steps()[-1][1][Named("pairs")])

    assert deaths in (exposed := explaining(pairs(unguarded), lambda dead, size: dead * (size - dead), deaths, 0.5))
    assert len(exposed) <= 6
    # It is now the pooled count of events, which says nothing of the split.
    assert pairs(disclose) == pytest.approx(sum(deaths), abs=1)


def test_a_deviance_at_zero_slopes_is_not_sent_among_few_owners(make_world):
    sites = wards()
    deaths = deaths_of(sites)

    def deviance(dead, size):
        return -2 * sum(count * math.log(count / size) for count in (dead, size - dead) if count)

    exposed = unguarded(make_world(), sites, "died ~ age", "binomial", site_effects=True).analysis["main"]
    assert deaths in (found := explaining(exposed.statistics["null_deviance"], deviance, deaths, 1e-6))
    assert len(found) <= 2
    guarded = disclose(make_world(), sites, "died ~ age", "binomial", site_effects=True)
    assert not [name for seen in guarded.rounds for name in seen.requests if name.startswith("baseline")]
    assert guarded.analysis["main"].statistics["wald_p_value"] < 0.001


@pytest.mark.parametrize("screen", [False, True])
def test_levels_that_one_site_alone_holds_do_not_give_its_deaths(make_world, screen):
    sites = [
        site.assign(ward=[f"{name}{row % 2}" for row in site.index]) for name, site in zip("ABC", wards(), strict=True)
    ]
    keys = {"columns": {"ward": {"levels": [name + half for name in "ABC" for half in "01"]}}, "screen": screen}
    sums = unguarded(make_world(), sites, "died ~ ward", **keys).sums
    assert sums["died:ward[B0]"] + sums["died:ward[B1]"] == sites[1].died.sum()
    with pytest.raises(PrivacyError, match="--waive site-means"):
        disclose(make_world(), sites, "died ~ ward", **keys)


@pytest.mark.parametrize("screen", [False, True])
def test_a_number_that_is_constant_at_each_site_does_not_give_their_deaths(make_world, screen):
    sites = [site.assign(beds=beds) for beds, site in zip((0, 1000, 1000_000), wards(), strict=True)]
    total = unguarded(make_world(), sites, "died ~ beds", screen=screen).sums["beds:died"]
    assert divmod(total // 1000, 1000) == deaths_of(sites)[:0:-1]
    with pytest.raises(PrivacyError, match="--waive constant:beds"):
        disclose(make_world(), sites, "died ~ beds", screen=screen)


def test_a_site_that_joins_alone_refuses_and_three_together_do_not(make_world):
    sites = wards((120, 100, 80, 60, 50, 40))

    def joined(joiners):
        world = make_world(owners=3 + joiners)
        disclose(world, sites[:3], "sbp ~ age", owners=world.owners[:3])
        return disclose(world, sites[: 3 + joiners], "sbp ~ age", screen=True).analysis

    with pytest.raises(PrivacyError, match="it joins a roster whose totals are known without it"):
        joined(1)
    assert joined(3).safeguards.cohort == "further"
