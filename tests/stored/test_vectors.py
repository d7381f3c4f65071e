"""Every party must lay out, pad and bind a round in the same way. Format 1's answers come from its own release."""

import json

import pytest
from support import vectors


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", vectors.STUDIES)
def test_layouts_pads_and_round_inputs(version, name):
    known = json.loads((vectors.FOLDER / f"format-{version}.json").read_text())[name]
    totals = [[int(unit) for unit in units.split()] for units in known.pop("totals")]
    assert vectors.answers(vectors.fixed_study(name, version), totals) == known
