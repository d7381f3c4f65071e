"""Slots add up one by one, however narrow, and the key's holder encrypts as anyone would."""

import numpy as np
import phe
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.world import described, own_sums, paillier_key

from veilfit.protocol.packing import Packing
from veilfit.stats.sums.slots import Slot, to_units

ENDS = st.tuples(st.integers(1, 20) | st.integers(1, 2**400), st.integers(0, 20) | st.integers(0, 2**400))


@given(st.data(), st.lists(ENDS, min_size=1, max_size=30), st.integers(1, 5))
def test_packed_sums_add_slot_by_slot(data, ends, owners):
    n = paillier_key().public.n
    packing = Packing({i: Slot((), 0, high * owners, depth=low * owners) for i, (high, low) in enumerate(ends)}, n)
    units = [
        [data.draw(st.sampled_from([-low, high]) | st.integers(-low, high)) for high, low in ends]
        for _ in range(owners)
    ]
    total = [sum(column) % n for column in zip(*map(packing.pack, units), strict=True)]
    assert packing.unpack(total, owners) == [sum(column) for column in zip(*units, strict=True)]


@pytest.mark.parametrize("end", [0, 4])
def test_a_slot_of_five_values_takes_less_than_three_bits(end):
    packing = Packing(dict.fromkeys(range(850), Slot((), 0, 4, depth=0)), paillier_key().public.n)
    assert packing.size == 1
    assert packing.unpack(packing.pack([end] * 850), 1) == [end] * 850


@pytest.mark.parametrize("value", [-1000, 1000])
def test_a_thousand_owners_at_the_bound_overflow_nothing(world, value):
    column = {"range": [-1000, 1000], "decimals": 4}
    study = world.draw_up(described(columns={"x": column, "y": column}, max_rows=50_000))
    review = world.check(study, {"x": [value] * 50, "y": [-value] * 50})
    units = to_units(review.schedule.layouts["moments"], own_sums(review), 1000)
    packing = study.packing(1)
    assert packing.unpack([1000 * each % packing.n for each in packing.pack(units)], 1000) == [
        1000 * each for each in units
    ]


def test_one_site_may_hold_nearly_all_the_rows_of_one_bin(world):
    rng = np.random.default_rng(0)
    sites = [
        {"x": np.where(np.arange(rows) < 30, rng.integers(1, 9, rows), 0), "y": rng.binomial(1, 0.02 + 9 / rows, rows)}
        for rows in (9000, 40, 40)
    ]
    analysis = world.run(world.draw_up(described(family="binomial")), sites, enforce=True)
    assert (analysis["main"].nobs, analysis["main"].estimate.status) == (9080, "converged")
    assert sum(group.rows for group in analysis["main"].estimate.calibration) in (0, pytest.approx(9080, abs=100))


def test_encrypting_with_the_primes_gives_standard_ciphertexts_that_never_repeat():
    key = paillier_key()
    n, p = key.public.n, int.from_bytes(key.prime)
    plaintexts = [0, 0, 0, 0, 1, n // 2, n - 1]
    ciphertexts = key.public.split(key.public.encrypt(plaintexts, key.blindings(7)))
    reference = phe.PaillierPrivateKey(phe.PaillierPublicKey(n), p, n // p)
    assert list(map(reference.raw_decrypt, ciphertexts)) == plaintexts
    # A blinding that was fixed mod either prime would give that prime away to anyone.
    assert [len({ciphertext % prime for ciphertext in ciphertexts}) for prime in (p, n // p)] == [7, 7]
    for zero in ciphertexts[:4]:
        root = pow(zero, pow(n, -1, (p - 1) * (n // p - 1)), n)
        assert reference.public_key.raw_encrypt(0, r_value=root) == zero
