"""A draft says what it made of every column, and copies no record."""

import csv
import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support.world import World

import veilfit
from veilfit import DataError

RNG = np.random.default_rng(5)
ROWS = pd.DataFrame(
    {"id": range(700, 760), "dose": RNG.uniform(1, 90, 60).round(1), "pain": RNG.normal(5, 2, 60).round(2)}
)
AS_IN_R = ROWS.rename(index=lambda at: str(at + 1))


def line_of(column, text):
    return next(line for line in text.splitlines() if line.removeprefix("# ").startswith(column + " "))


def with_cells(cells):
    frame = ROWS.astype({"dose": object})
    for at, cell in cells.items():
        frame.loc[at, "dose"] = cell
    return frame


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("pandas.csv", ROWS.to_csv),
        ("pandas.xlsx", ROWS.to_excel),
        ("write.csv", lambda path: AS_IN_R.to_csv(path, quoting=csv.QUOTE_NONNUMERIC)),
        ("write.tsv", lambda path: AS_IN_R.to_csv(path, sep="\t", index_label=False, quoting=csv.QUOTE_NONNUMERIC)),
    ],
)
def test_row_names_change_nothing(tmp_path, name, write):
    write(tmp_path / name)
    assert tomllib.loads(veilfit.draft(tmp_path / name)) == tomllib.loads(veilfit.draft(ROWS))


def test_a_qualtrics_export(tmp_path):
    questions = ["Response", "What dose did you take?", "How bad was the pain?"]
    above = pd.DataFrame([questions, [f'{{"ImportId":"QID{i}"}}' for i in range(3)]], columns=ROWS.columns)
    pd.concat([above, ROWS.astype(object)]).to_csv(tmp_path / "survey.csv", index=False)
    assert tomllib.loads(veilfit.draft(tmp_path / "survey.csv")) == tomllib.loads(veilfit.draft(ROWS))


@pytest.mark.parametrize(
    "frame",
    [
        ROWS,
        ROWS.assign(name=[f"Person {i}" for i in range(60)], born="1961-02-03", sex=["f", "m"] * 30),
        pd.DataFrame({"name": [f"Person {i}" for i in range(60)], "sex": ["f", "m"] * 30, "ill": ["y", "n", "n"] * 20}),
    ],
)
@pytest.mark.parametrize("name", ["bare.csv", "bare.xlsx"])
def test_a_record_is_never_taken_for_the_header(tmp_path, frame, name):
    (frame.to_csv if name.endswith("csv") else frame.to_excel)(tmp_path / name, header=False, index=False)
    with pytest.raises(DataError, match=r"looks like a record|no header") as caught:
        veilfit.draft(tmp_path / name)
    assert "Person" not in str(caught.value)


def test_a_few_odd_names_are_still_a_header():
    frame = ROWS.assign(**{"2020": range(60), "smoker": ["smoker", "non-smoker"] * 30})
    assert 'formula = "smoker ~ dose + pain + `2020`"' in veilfit.draft(frame)


@pytest.mark.parametrize(
    ("other", "event"),
    [
        ("Unchecked", "Checked"),
        ("no", "Yes"),
        ("FALSE", "TRUE"),
        ("Survived", "Died"),
        ("Home", "Dead"),
        ("Not readmitted", "Admitted"),
        ("Unhealed", "Healed"),
        ("Control", "Case"),
        ("0", "1"),
    ],
)
def test_the_event_is_the_second_level_and_is_named(other, event):
    text = veilfit.draft(ROWS.assign(result=[event, other] * 30))
    assert tomllib.loads(text)["columns"]["result"]["levels"] == [other, event]
    assert f'"{event}" is the event' in line_of("result", text)


def test_the_dot_and_the_tiny_zero_of_sas(tmp_path):
    frame = with_cells({3: ".", 8: "."}).assign(ill=[5.397605346934028e-79, 1.0] * 30)
    frame.to_csv(tmp_path / "sas.csv", index=False)
    settings = tomllib.loads(veilfit.draft(tmp_path / "sas.csv"))
    assert (settings["models"]["main"]["formula"], settings["columns"]["ill"]) == (
        "ill ~ dose + pain",
        {"levels": ["0", "1"]},
    )
    del settings["owners"]
    report = veilfit.check(World(tmp_path).draw_up(settings), tmp_path / "sas.csv")
    assert (list(report.problems), report.rows_used) == ([], 58)


def test_stray_text_among_numbers_is_located_but_not_copied():
    frame = with_cells({1: "<0.5", 4: "ask Mrs Okafor", 6: "555-0147"}).assign(ill=[0, 1] * 29 + [1, "Okafor"])
    text = veilfit.draft(frame)
    assert "text in 3 cells (row 2, 5, 7), such as '<0.5', must be" in line_of("dose", text)
    assert "text in 1 cell (row 60) must be" in line_of("ill", text)
    assert "Okafor" not in text and "0147" not in text and "ill ~ dose + pain" in text


def test_every_column_is_used_or_explained(tmp_path):
    reasons = {"id": "identifier", "blank": "empty", "site": "does not vary", "ef": "percent", "note": "too many"}
    frame = ROWS.assign(blank="", site="A", ef=[f"{i}.5%" for i in range(60)], note=[f"note {i}" for i in range(60)])
    frame = frame.assign(hx___1=[0, 1] * 30, hx____1=[0, 0, 1] * 20, stage=["1", "2", "3", "3a"] * 15)
    frame.to_csv(tmp_path / "sample.csv", index=False)
    text = veilfit.draft(tmp_path / "sample.csv", "pain")
    assert all(reason in line_of(column, text) for column, reason in reasons.items())
    assert "pain ~ dose + hx___1 + hx____1 + stage" in text
    with pytest.raises(DataError, match="'stage' cannot be: it has 4 levels"):
        veilfit.draft(frame, "stage")


def test_columns_without_a_name_of_their_own_are_accounted_for(tmp_path):
    ROWS.set_axis(["dose", "Dose", "pain"], axis=1).to_csv(tmp_path / "sample.csv")
    text = veilfit.draft(tmp_path / "sample.csv")
    assert ("more than once" in line_of("dose", text), "no name" in line_of("Column 1", text)) == (True, True)


@pytest.mark.parametrize(("name", "write"), [("a.sav", pyreadstat.write_sav), ("a.dta", pyreadstat.write_dta)])
def test_value_labels_become_levels(tmp_path, name, write):
    frame = ROWS.assign(grade=[1, 2, 3] * 20, age=range(40, 100), died=[1, 2] * 30)
    labels = {"grade": {1: "Low", 2: "Middle", 3: "High"}, "age": {99: "99 or more"}, "died": {1: "Yes", 2: "No"}}
    write(frame.astype(dict.fromkeys(labels, "int32")), tmp_path / name, variable_value_labels=labels)
    columns = tomllib.loads(veilfit.draft(tmp_path / name))["columns"]
    assert [columns[name].get("levels") for name in labels] == [["Low", "Middle", "High"], None, ["No", "Yes"]]


def test_a_column_of_percentages_is_not_taken_for_quartiles():
    rows = {"share": [f"{row}%" for row in range(60)], "x": list(range(60)), "y": [row * row % 17 for row in range(60)]}
    assert 'formula = "y ~ x"' in veilfit.draft(rows)
