"""What the holder of the study's private key can and cannot read."""

import itertools
from fractions import Fraction

import pytest
from support.world import described, line, paillier_key, products

from veilfit import FitError
from veilfit.protocol.identity import Identity
from veilfit.protocol.pads import Pads
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import make_submission
from veilfit.protocol.transcript import Transcript
from veilfit.stats.model.design import ONE, Atom
from veilfit.stats.sums.pooled import Product
from veilfit.stats.sums.slots import from_units

X, Y = Atom("x"), Atom("y")


def decrypted(world, study, submissions):
    key = world.key(study)
    return key.decrypt(key.public.multiply([each.ciphertexts for each in submissions]))


def test_only_the_full_set_decrypts_and_it_gives_the_exact_total(make_world):
    world = make_world(owners=4)
    study, sites = world.draw_up(), [line(seed) for seed in range(4)]
    replies, packing = [world.reply(study, i, site) for i, site in enumerate(sites)], study.packing(1)
    for size in (1, 2, 3):
        for subset in itertools.combinations(replies, size):
            with pytest.raises(FitError, match="noise"):
                packing.unpack(decrypted(world, study, subset), size)

    units = packing.unpack(decrypted(world, study, replies), 4)
    totals = {
        key.monomial: total
        for key, total in from_units(study.outline.schedule.cohorts[0].moments.layout, units, 4).sums.items()
        if isinstance(key, Product)
    }
    rows = [(Fraction(str(x)), Fraction(str(y))) for site in sites for x, y in site.to_numpy().tolist()]
    assert totals[ONE] == 120
    for key, term in {
        ((X, 1),): lambda x, y: x,
        ((Y, 1),): lambda x, y: y,
        ((X, 2),): lambda x, y: x * x,
        ((Y, 2),): lambda x, y: y * y,
        ((X, 1), (Y, 1)): lambda x, y: x * y,
    }.items():
        assert totals[key] == sum(itertools.starmap(term, rows))


def test_a_submission_is_spread_evenly_mod_n(world):
    """With the same sums each time, every low bit of the plaintext still comes up about half the time."""
    study = world.draw_up(described(robust=True))
    sent = [make_submission(study, world.owners[0].identity, 2, bytes([i]) * 32, {}) for i in range(40)]
    plaintexts = [decrypted(world, study, [each])[0] for each in sent]
    ones = [sum(each >> bit & 1 for each in plaintexts) for bit in range(2000)]
    assert min(ones) > 0
    assert max(ones) < 40
    assert 0.48 < sum(ones) / 80_000 < 0.52


def test_all_but_one_other_owner_are_not_enough(make_world):
    world = make_world(owners=4)
    study = world.draw_up()
    victim, packing = world.owners[0].card, study.packing(1)
    pads = Pads(study.outline.pad_context, 1, NO_INPUT, study.outline.key.n, packing.size)
    seen = decrypted(world, study, [world.reply(study, 0, line())])

    def stripped(colluders):
        known = [pads.net(home.identity, [victim], [victim]) for home in colluders]
        return packing.unpack([sum(parts) % pads.n for parts in zip(seen, *known, strict=True)], 1)

    with pytest.raises(FitError, match="noise"):
        stripped(world.owners[1:3])
    layout = study.outline.schedule.cohorts[0].moments.layout
    assert from_units(layout, stripped(world.owners[1:]), 1)[Product(ONE)] == 30


def test_each_part_of_the_label_changes_the_pad_and_so_does_its_order():
    n, a, b = paillier_key().public.n, Identity().address, Identity().address
    labels = [
        (bytes(32), 1, bytes(32)),
        (b"\1" * 32, 1, bytes(32)),
        (bytes(32), 2, bytes(32)),
        (bytes(32), 1, b"\1" * 32),
    ]
    pads = [
        each for label in labels for pair in ((a, b), (b, a)) for each in Pads(*label, n, 2).stream(b"secret", *pair)
    ]
    assert len(set(pads)) == 16
    assert max(pads).bit_length() > n.bit_length() + 120


def test_totals_that_no_rows_could_give_are_no_fit(world):
    study = world.draw_up()
    honest = [world.reply(study, i, line(i)) for i in range(2)]
    liar = make_submission(study, world.owners[2].identity, 1, NO_INPUT, products({ONE: 5, ((X, 1), (Y, 1)): 10**9}))
    with pytest.raises(FitError, match="cannot be the sums of real rows"):
        Transcript(study, world.key(study)).advance([*honest, liar])


def test_a_product_that_a_node_made_up_is_no_fit(world):
    study = world.draw_up()
    replies = [world.reply(study, i, line(i)) for i in range(3)]
    with pytest.raises(FitError, match="not the product"):
        Transcript(study, world.key(study)).advance(replies, study.outline.key.encrypt([3]))
