import gc
import weakref
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from veilfit.stats.model.design import Atom
from veilfit.stats.sums import algebra, exact


def as_fractions(decimals):
    scale = Fraction(10) ** decimals.exponent
    return [
        sum(int(limb) * 10 ** (6 * k) for k, limb in enumerate(row)) * scale
        for row in zip(*decimals.limbs, strict=True)
    ]


TEXT = st.builds(lambda digits, power: f"{digits}e{power}", st.integers(1 - 10**15, 10**15 - 1), st.integers(-45, 20))


@given(st.lists(TEXT, min_size=1, max_size=40))
def test_text_of_up_to_fifteen_digits_is_taken_as_written(texts):
    values = np.array([float(text) for text in texts])
    assert as_fractions(exact.to_decimals(values)) == [Fraction(text) for text in texts]


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1, 1e3, 1e12])
def test_full_precision_floats_are_read_as_python_prints_them(scale):
    values = np.random.default_rng(1).normal(size=3000) * scale
    values[::7] = 0
    assert as_fractions(exact.to_decimals(values)) == [Fraction(repr(value)) for value in values.tolist()]


@given(st.lists(st.floats(-1e40, 1e40).filter(lambda value: not 0 < abs(value) < 1e-60), min_size=1, max_size=20))
def test_a_value_is_read_alike_whatever_its_neighbours(values):
    together = as_fractions(exact.to_decimals(np.array(values)))
    assert together == [as_fractions(exact.to_decimals(np.array([value])))[0] for value in values]
    assert [float(each) for each in together] == pytest.approx(values, rel=3e-16, abs=0)


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=10))
def test_sums_of_powers_and_products_equal_pythons(rows):
    values = {name: np.array([float(row[i]) for row in rows]) for i, name in enumerate("xy")}
    gram = exact.monomial_gram([(), ((Atom("x"), 5),), ((Atom("x"), 1), (Atom("y"), 2))], values)
    columns = [[1, Fraction(x) ** 5, Fraction(x) * Fraction(y) ** 2] for x, y in rows]
    expected = [[sum(row[i] * row[j] for row in columns) for j in range(3)] for i in range(3)]
    assert [[algebra.fraction(each) for each in row] for row in gram.tolist()] == expected


def test_summed_rows_are_freed_without_the_collector():
    values = {"x": np.arange(5.0)}
    rows = weakref.ref(values["x"])
    gc.disable()
    try:
        exact.monomial_gram([(), ((Atom("x"), 3),)], values)
        del values
        assert rows() is None
    finally:
        gc.enable()


def test_the_largest_limbs_stay_exact_over_many_rows():
    value, rows = 499_999_499_999, 200_001
    assert exact.gram([exact.to_decimals(np.full(rows, float(value)))])[0, 0] == rows * value**2


def test_the_check_of_decimals_is_exact_for_long_numbers():
    values = np.array([0.1 + 0.2, 0.3, 123456789012345.6, 1e22, 12345678901234.56])
    assert exact.has_more_decimals(values, 1).tolist() == [True, False, False, False, True]
