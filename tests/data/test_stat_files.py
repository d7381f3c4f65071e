"""SPSS, Stata and SAS files give the rows that their own programs show."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from veilfit import DataError, Site
from veilfit.data import stat_files
from veilfit.data.problems import Problems
from veilfit.data.site import Vocabulary
from veilfit.data.table import Reading
from veilfit.stats.model.columns import Column

WRITERS = {
    "data.sav": pyreadstat.write_sav,
    "packed.sav": lambda frame, path, **options: pyreadstat.write_sav(frame, path, row_compress=True, **options),
    "data.zsav": lambda frame, path, **options: pyreadstat.write_sav(frame, path, compress=True, **options),
    "data.por": pyreadstat.write_por,
    "data.dta": pyreadstat.write_dta,
    "data.XPT": pyreadstat.write_xport,
}
FRAME = pd.DataFrame({"NOTE": [f"n{i}" for i in range(50)], "DOSE": np.arange(50) / 4, "ARM": [1.0, 2.0] * 25})
ARMS = {"ARM": {1: "Placebo", 2: "Drug"}}


def read(path, site=None, **levels):
    """The cells of each column that is given, with its levels or None."""
    site = site or Site()
    columns = [Column(name=name, levels=declared) for name, declared in levels.items()]
    reading = Reading(str(path), Vocabulary(columns, (), site), site, Problems())
    tables = list(stat_files.stat_file_tables(path, reading))
    reading.problems.require_none()
    rows = [row for table in tables for row in table.rows]
    assert rows == list(range(1, len(rows) + 1))
    return {name: [cell for table in tables for cell in table.frame[name]] for name in levels}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("chunk_rows", [7, 25, 1000])
def test_every_row_is_read_once(tmp_path, monkeypatch, name, chunk_rows):
    monkeypatch.setattr(stat_files, "_CHUNK_CELLS", 0)
    monkeypatch.setattr(stat_files, "_LEAST_CHUNK_ROWS", chunk_rows)
    WRITERS[name](FRAME.assign(DOSE=FRAME.DOSE.mask(FRAME.index == 9)), tmp_path / name)
    expected = [None if i == 9 else i / 4 for i in range(50)]
    assert read(tmp_path / name, dose=None, note=None) == {"dose": expected, "note": list(FRAME.NOTE)}


@pytest.mark.parametrize("name", ["data.sav", "data.dta"])
@pytest.mark.parametrize(
    ("levels", "site", "expected"),
    [
        (("placebo", "drug"), {}, ["Placebo", "Drug"]),
        (("1", "2"), {}, ["1", "2"]),
        (None, {}, [1, 2]),
        (("0", "1"), {}, ["1", "2 (Drug)"]),
        (("a", "b"), {"levels": {"arm": {"a": ["Placebo"], "b": [2]}}}, ["Placebo", "2"]),
        (("placebo", "other"), {"missing": {"arm": ["drug"]}}, ["Placebo", None]),
        (("placebo", "other"), {"missing": {"arm": [2]}}, ["Placebo", None]),
    ],
)
def test_levels_match_codes_or_labels(tmp_path, name, levels, site, expected):
    WRITERS[name](FRAME.astype({"ARM": "int32"}), tmp_path / name, variable_value_labels=ARMS)
    assert read(tmp_path / name, Site(**site), arm=levels)["arm"] == expected * 25


def test_labels_that_look_like_other_codes(tmp_path):
    pyreadstat.write_sav(FRAME, path := tmp_path / "data.sav", variable_value_labels={"ARM": {1: "0", 2: "1"}})
    assert read(path, arm=("0", "1"))["arm"][:2] == ["0", "1"]
    assert read(path, arm=("1", "2"))["arm"][:2] == ["1", "2"]
    with pytest.raises(DataError, match="the code 1 is labelled '0', and the study has both"):
        read(path, arm=("0", "1", "2"))


def test_the_missing_codes_of_spss(tmp_path):
    frame = pd.DataFrame({"dose": [1, -9, 995, 2], "ward": ["a", "zz", "b", "a"]})
    ranges = {"dose": [-9, {"lo": 990, "hi": 999}], "ward": ["zz"]}
    pyreadstat.write_sav(frame, tmp_path / "data.sav", missing_ranges=ranges)
    cells = read(tmp_path / "data.sav", dose=None, ward=("a", "b"))
    assert cells == {"dose": [1, None, None, 2], "ward": ["a", None, "b", "a"]}


def test_the_extended_missing_codes_and_single_precision_of_stata(tmp_path):
    path = tmp_path / "data.dta"
    pyreadstat.write_dta(pd.DataFrame({"dose": [1.5, "a", 2.0]}), path, missing_user_values={"dose": ["a"]})
    assert read(path, dose=None) == {"dose": [1.5, None, 2]}
    pd.DataFrame({"dose": np.float32([27.1, 0.3])}).to_stata(path)
    assert read(path, dose=None) == {"dose": [27.1, 0.3]}


def test_a_date_is_not_taken_for_a_number(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"seen": pd.to_datetime(["2021-03-04"])}), tmp_path / "data.sav")
    assert read(tmp_path / "data.sav", seen=None) == {"seen": ["2021-03-04 00:00:00"]}


def test_a_sas_catalog_beside_the_data_gives_the_labels(tmp_path, monkeypatch):
    """pyreadstat writes neither kind of file, so a transport file and a mock stand in."""
    pyreadstat.write_xport(FRAME, path := tmp_path / "data.sas7bdat", variable_format={"ARM": "ARMS"})
    (tmp_path / "formats.sas7bcat").touch()
    catalog = SimpleNamespace(value_labels={"ARMS": ARMS["ARM"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", pyreadstat.read_xport)
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path, **options: ({}, catalog))
    assert read(path, arm=("placebo", "drug"))["arm"][:2] == ["Placebo", "Drug"]


def test_copied_rows_are_pointed_out(tmp_path):
    pyreadstat.write_sav(pd.concat([FRAME, FRAME[:5]]), path := tmp_path / "data.sav")
    reading = Reading("data.sav", Vocabulary([Column(name="arm")], (), Site()), Site(), Problems())
    list(stat_files.stat_file_tables(path, reading))
    assert "row 51 repeats row 1," in "".join(reading.problems.notices)


def test_text_in_another_encoding(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"SIZE": ["gro#"]}), path := tmp_path / "data.xpt")
    path.write_bytes(path.read_bytes().replace(b"gro#", "groß".encode("cp1252")))
    with pytest.raises(DataError, match="--encoding"):
        read(path, size=None)
    assert read(path, Site(encoding="latin-1"), size=None) == {"size": ["groß"]}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 100, -130])
def test_a_file_that_was_cut_short(tmp_path, name, kept):
    WRITERS[name](FRAME, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"cannot be read as .* Export it again"):
        read(path, dose=None)


@pytest.mark.parametrize("suffix", sorted(stat_files.STAT_SUFFIXES))
def test_text_under_another_name(tmp_path, suffix):
    FRAME.to_csv(path := tmp_path / f"data{suffix}")
    with pytest.raises(DataError, match="cannot be read as"):
        read(path, dose=None)
