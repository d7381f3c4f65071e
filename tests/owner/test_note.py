"""Each attack compares the notes of two sites that differ in one person."""

import pytest
from support.world import described, line

FLAG = {"levels": ["no", "yes"]}


@pytest.fixture
def notes(world):
    def of(settings, *sites):
        study = world.draw_up(settings)
        return [world.check(study, rows).note().partition("\n\n")[2] for rows in sites]

    return of


def test_a_note_names_the_column_and_nothing_from_the_file(world, tmp_path):
    rows, study = line(rows=137).astype(str), world.draw_up()
    rows.loc[41, "x"] = "Jane Doe"
    rows.to_csv(tmp_path / "oncology.csv", index=False)
    heading, _, body = world.check(study, tmp_path / "oncology.csv").note().partition("\n\n")
    assert heading == f"veilfit note from Owner 0\nA study\nStudy {study.id}"
    assert "Columns: x." in body
    assert not any(secret in body for secret in ("Jane", "oncology", *"0123456789"))


def test_a_missing_column_wrong_codes_and_a_ready_site(notes):
    missing, ready = notes(described(), line().rename(columns={"x": "secret"}), line())
    assert "Columns: x." in missing
    assert "secret" not in missing
    assert "Nothing blocks" in ready
    assert "Columns: hiv." in notes(described("y ~ hiv", columns={"hiv": FLAG}), line().assign(hiv="neg"))[0]


def test_a_note_does_not_tell_nobody_from_one_person_or_two(notes):
    sites = [line().assign(hiv=["yes"] * cases + ["no"] * (30 - cases), sex=["no", "yes"] * 15) for cases in range(3)]
    (note,) = set(notes(described("y ~ x + hiv + sex", columns={"hiv": FLAG, "sex": FLAG}), *sites))
    assert "Columns: hiv." in note


def test_conditions_that_leave_one_person_show_neither_presence_nor_values(notes):
    settings = described(eligible=["x > 90"], columns={"y": {"range": [0, 100]}})
    sites = [line() for _ in range(3)]
    sites[1].loc[0], sites[2].loc[0] = (95, 50), (95, 150)
    assert len(set(notes(settings, *sites))) == 1


def test_derived_columns_cannot_spell_out_a_value(notes):
    probes = {f"times{factor}": {"derive": f"x * {factor}", "range": [0, 240]} for factor in (3, 4, 6)}
    sites = [line(rows=60) for _ in range(3)]
    for rows, oldest in zip(sites, (45, 65, 85), strict=True):
        rows.loc[0, "x"] = oldest
    (note,) = set(notes(described("y ~ " + " + ".join(probes), columns=probes), *sites))
    assert "cannot submit" in note
