"""Real multi-site studies, through separate homes, with default rules and no waiver."""

import pytest
from support.multisite import REAL_STUDIES, distances

import veilfit


@pytest.mark.parametrize("site_effects", [False, True])
@pytest.mark.parametrize("name", REAL_STUDIES)
def test_they_finish_and_match_the_pooled_fit(make_world, name, site_effects):
    real = REAL_STUDIES[name]()
    world = make_world(owners=len(real.sites))
    analysis = world.run(world.draw_up(real.settings(site_effects=site_effects)), real.sites, enforce=True)
    assert analysis.pooled.rows == len(real.complete)
    assert not any(entry.waivers for home in world.owners for entry in veilfit.history(home=home))
    worst = distances(analysis["main"], real.reference(real.complete, site_effects)).max()
    assert worst.estimate < 0.05
    assert worst.error < 0.02
