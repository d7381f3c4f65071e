"""What the tests share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PENGUINS = [ROOT / "src" / "veilfit" / "penguins" / f"{island}.csv" for island in ("biscoe", "dream", "torgersen")]
ANVIL = ["anvil", "--silent", "--hardfork", "osaka", "--enable-tx-gas-limit"]


def reference_data(name):
    """Data sets that may not be redistributed. See docs/development.md."""
    path = Path(os.environ.get("VEILFIT_REFERENCE_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"the reference data {name} is absent")
    return path
