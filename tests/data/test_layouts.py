"""Headers, summary rows, repeated rows and the spellings of values, whatever the kind of source."""

import gzip
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from support.world import described

from veilfit import DataError, Site, StudyError
from veilfit.data import repeats, sources, summaries, text
from veilfit.data.problems import Problems
from veilfit.data.reader import Reader
from veilfit.data.table import Reading
from veilfit.safeguards.reuse import Contribution

RNG = np.random.default_rng(13)
PEOPLE = pd.DataFrame(
    {
        "id": range(501, 531),
        "x": RNG.integers(20, 90, 30),
        "w": RNG.normal(70, 12, 30).round(1),
        "y": RNG.normal(9, 3, 30).round(2),
    }
)
HEADER, RECORDS = list(PEOPLE), PEOPLE.astype(object).to_numpy().tolist()
KINDS = ["csv", "xlsx", "pandas", "parquet"]


@pytest.fixture
def read(world):
    def read(source, formula="y ~ x + w", declared=None, **site):
        reader = Reader(world.draw_up(described(formula, columns=declared or {})).terms.spec, Site(**site))
        blocks = list(reader.blocks("data", source))
        names = blocks[0].values if blocks else ()
        return pd.DataFrame(
            {name: np.hstack([part.values[name] for part in blocks]) for name in names}
        ), reader.problems

    return read


@pytest.fixture
def save(tmp_path):
    def save(rows, kind="csv"):
        path = tmp_path / f"data.{kind}"
        if kind == "csv":
            path.write_text(rows if isinstance(rows, str) else "".join(",".join(map(str, row)) + "\n" for row in rows))
        elif kind == "xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append([None if cell == "" else cell for cell in row])
            book.save(path)
        else:
            frame = pd.DataFrame(rows[1:], columns=rows[0]).astype({rows[0][0]: str})
            if kind == "pandas":
                return frame
            frame.to_parquet(path)
        return path

    return save


def assert_people(outcome):
    values, problems = outcome
    assert problems.lines() == []
    assert values[["x", "w", "y"]].to_numpy().tolist() == PEOPLE[["x", "w", "y"]].to_numpy().tolist()


def unguided(path):
    return pl.concat(table.frame for table in sources.tables(path, Reading("data", None, Site(), Problems())))


def r_table(last_cells, quote='"'):
    header = [f"{quote}{name}{quote}" for name in [*HEADER, "crp"]]
    rows = zip(RECORDS, last_cells, strict=True)
    return [header, *([f"{quote}{number}{quote}", *row, last] for number, (row, last) in enumerate(rows, start=1))]


@pytest.mark.parametrize("last_cells", [[4.5] * 30, ["", *[4.5] * 29], [*[""] * 29, 4.5]])
def test_rs_short_header_is_read_in_place(read, save, last_cells):
    assert_people(read(save(r_table(last_cells))))
    assert unguided(save(r_table(last_cells))).columns == [*HEADER, "crp"]


@pytest.mark.parametrize(
    ("last", "quote", "kind"), [(4.5, "", "csv"), ("", "", "csv"), ("", '"', "csv"), (4.5, "", "xlsx")]
)
def test_a_short_header_that_could_be_either_is_settled_by_the_site(read, save, last, quote, kind):
    path = save(r_table([last] * 30, quote), kind)
    with pytest.raises(DataError, match="row_names = true"):
        read(path)
    assert_people(read(path, row_names=True))


def test_a_header_that_lacks_its_last_name(read, save):
    path = save([HEADER, *([*row, "note"] for row in RECORDS)])
    with pytest.raises(DataError, match="could be shifted"):
        read(path)
    assert_people(read(path, row_names=False))


def test_a_cell_after_a_trailing_separator_is_refused(read, save):
    _, problems = read(save([HEADER, *([*row, ""] for row in RECORDS * 10), [531, 1, 2, 3, 4]]))
    assert [problem.row for problem in problems.found] == [302]


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_header_over_an_index_is_found_without_a_study(save, kind):
    frame = unguided(save([["", *HEADER], *([number, *row] for number, row in enumerate(RECORDS))], kind))
    assert (frame.columns, frame.height) == (HEADER, 30)
    with pytest.raises(DataError, match="no header"):
        unguided(save(RECORDS, kind))


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "header",
    [
        [["id", "Baseline", "", "y"], ["", "x", "w", ""]],
        [["id", "Baseline", "Baseline", "y"], ["id", "x", "w", "y"]],
        [["", "Baseline", "", ""], HEADER],
        [HEADER, ["", "years", "kg", "days"]],
        [HEADER, ["Response", "Age at 1 May?", "Weight", "Stay"], ['{"ImportId":"QID1"}'] * 4],
    ],
)
def test_a_header_of_several_rows(read, save, header, kind):
    path = save([*header, *RECORDS], kind)
    assert_people(read(path))
    assert (unguided(path).columns, unguided(path).height) == (HEADER, 30)


def test_a_name_over_two_columns_is_neither_of_them(read, save):
    path = save([["id", "x", "", "y"], ["", "before", "after", ""], *RECORDS])
    assert "no such column" in read(path, "y ~ x")[1].lines()[0]
    assert_people(read(path, columns={"x": "x before", "w": "after"}))


@pytest.mark.parametrize("cells", [["NA", "?", "."], ["refused"] * 3, ["<5", "high", "low"]])
def test_a_first_record_without_values_is_not_taken_for_a_header(read, save, cells):
    values, problems = read(save([HEADER, ["P1", *cells], *RECORDS]))
    assert (len(values), problems.notices) == (31, [])


def summary(label, statistic, people=PEOPLE):
    return [label, *people[["x", "w", "y"]].agg(statistic).round(1).tolist()]


def refused(outcome):
    assert all("look like totals" in problem.cause for problem in outcome[1].found)
    return [problem.value for problem in outcome[1].found]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("place", [0, 11, 30])
def test_summary_rows_are_refused_wherever_they_stand(read, save, kind, place):
    statistics = {"Mean": "mean", "SD": "std", "Median": "median", "n": "count", "Grand total:": "sum"}
    rows = [HEADER, *RECORDS[:place], *(summary(*pair) for pair in statistics.items()), *RECORDS[place:]]
    assert refused(read(save(rows, kind))) == list(statistics)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("label", "statistic"), [("Subtotal", "sum"), ("Ward average", "mean")])
def test_subtotals_in_a_column_of_categories(read, save, kind, label, statistic):
    rows = [["ward", *HEADER[1:]]]
    for start, ward in zip((0, 10, 20), "ABC", strict=True):
        rows += [[ward, *row[1:]] for row in RECORDS[start : start + 10]]
        rows.append(summary(label, statistic, PEOPLE[start : start + 10]))
    assert refused(read(save(rows, kind))) == [label] * 3


@pytest.mark.parametrize(("label", "statistic"), [("Total", "sum"), ("", "sum"), ("Yhteensä", "sum"), ("ka.", "mean")])
def test_a_total_above_a_footnote_under_any_label(read, save, label, statistic):
    rows = [HEADER, *RECORDS, summary(label, statistic), ["Source: ward book", "", "", ""]]
    assert refused(read(save(rows, "xlsx"))) == [label]


def test_a_summary_in_the_index_or_far_down(read, save, monkeypatch):
    frame = PEOPLE.drop(columns="id")
    assert refused(read(pd.concat([frame, frame.agg(["mean", "max"])]))) == ["mean", "max"]
    monkeypatch.setattr(summaries, "HELD_ROWS", 10)
    assert refused(read(save([HEADER, *RECORDS, summary("SD", "std")]))) == ["SD"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("words", [("good", "poor", "average"), ("partial", "total"), ("PD", "SD"), ("Y", "N")])
def test_a_usual_value_of_its_column_is_not_a_label(read, save, kind, words):
    rows = [[words[at % len(words)], *row[1:]] for at, row in enumerate(RECORDS)]
    outcome = read(save([["grade", *HEADER[1:]], *rows], kind))
    assert_people(outcome)
    assert outcome[1].notices == []


def test_a_rare_label_is_pointed_out_or_refused_until_the_site_settles_it(read, save):
    rows = [["grade", *HEADER[1:]], *(["good", *row[1:]] for row in RECORDS[:-1]), ["average", *RECORDS[-1][1:]]]
    assert_people(outcome := read(save(rows)))
    assert "row 31 ('average')" in outcome[1].notices[0]
    assert read(save(rows), record_labels=["Average"])[1].notices == []
    path = save([HEADER, *RECORDS[:-1], rows[-1]])
    assert refused(read(path)) == ["average"]
    assert_people(read(path, record_labels=["average"]))


@pytest.mark.parametrize("kind", KINDS)
def test_rows_that_repeat_in_every_cell_are_pointed_out(read, save, kind):
    values, problems = read(save([HEADER, *RECORDS, *RECORDS[4:6], [999, *RECORDS[0][1:]]], kind))
    top = kind in ("csv", "xlsx")
    merged = Problems()
    merged.merge(problems)
    assert (len(values), bool(merged)) == (33, False)
    (notice,) = merged.notices
    assert "has 2 rows" in notice
    assert f"row {31 + top} repeats row {5 + top}, row {32 + top} repeats row {6 + top}." in notice


def test_chance_repeats_pass_and_the_cap_is_stated(read, monkeypatch):
    few = {"x": RNG.integers(20, 90, 3000), "w": RNG.integers(0, 2, 3000), "y": RNG.integers(0, 9, 3000)}
    assert read(few | {"decade": few["x"] // 10})[1].notices == []
    monkeypatch.setattr(repeats, "MOST_ROWS", 40)
    assert (
        "10 rows that an earlier row matches in every cell, among its first 40"
        in (read(pd.concat([PEOPLE, PEOPLE]))[1].notices[0])
    )


def test_redcaps_choices_1_and_minus_1_are_different_columns(read, save):
    path = save("hx____1,hx___1,y\n0,1,5\n")
    values, problems = read(path, "y ~ hx___1 + hx____1")
    assert (values["hx___1"][0], values["hx____1"][0], bool(problems)) == (1, 0, False)
    assert "no such column" in read(save("hx____1,y\n0,5\n"), "y ~ hx___1")[1].lines()[0]


def test_a_ledger_entry_that_ignored_underscores_still_matches():
    def entry(*names):
        return Contribution(sources={}, rows=1, names=names, headers=names, column_hashes=(), pair_hashes=(), roster=())

    assert entry("y", "hx___1").shared_columns(entry("hx 1", "y")) == [(0, 1), (1, 0)]
    assert entry("hx___1", "hx____1").shared_columns(entry("hx____1", "hx___1")) == [(0, 1), (1, 0)]


@pytest.mark.parametrize("columns", [{}, {"x": {"levels": [0, 1]}}, {"x": {"levels": ["Unchecked", "Checked"]}}])
@pytest.mark.parametrize(
    ("no", "yes", "levels"),
    [
        ("FALSE", "TRUE", {}),
        ("Unchecked", "checked", {}),
        ("5.397605346934028e-79", "1", {}),
        ("", "Diabetes", None),
    ],
)
def test_ways_of_writing_no_and_yes(read, save, columns, no, yes, levels):
    if levels is None:
        levels = {"x": dict(zip(map(str, columns.get("x", {}).get("levels", [0, 1])), [[no], [yes]], strict=True))}
    values, problems = read(save(f"x,y\n{no},1\n{yes},2\nNA,3\n"), "y ~ x", columns, levels=levels)
    assert (values["x"].fillna(-1).tolist(), bool(problems)) == ([0, 1, -1], False)


def test_true_among_measurements_is_refused_and_numbers_are_not_recoded(read, save):
    (problem,) = read(save("x,y\n54,1\nTRUE,2\n"), "y ~ x")[1].found
    assert (problem.row, problem.value) == (3, "TRUE")
    with pytest.raises(StudyError, match="recodes numbers"):
        read(save("x,y\n2,1\n"), "y ~ x", levels={"x": {"0": [2]}})


@pytest.mark.parametrize("place", [0, 700_000])
@pytest.mark.parametrize(("cell", "value"), [(".", -1), (".A", -1), (".z", -1), ("-nan", -1), ("1e-70", 0)])
def test_a_cell_means_the_same_wherever_it_stands(read, save, cell, value, place):
    values, problems = read(save("x,y\n" + "1.5,2\n" * place + f"{cell},2\n3.5,2\n"), "y ~ x")
    assert (values["x"].fillna(-1)[place], bool(problems)) == (value, False)


@pytest.mark.parametrize("place", [0, 700_000])
@pytest.mark.parametrize("cell", ["nan(1)", "0x10", "1_000", "Infinity"])
def test_a_cell_is_refused_wherever_it_stands(read, save, cell, place):
    _, problems = read(save("x,y\n" + "1.5,2\n" * place + f"{cell},2\n3.5,2\n"), "y ~ x")
    assert [(problem.row, problem.value) for problem in problems.found] == [(place + 2, cell)]


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("us", "UTC"), pl.Duration("ms")])
def test_a_time_out_of_range(read, dtype):
    times = pl.Series([0, 2**31 - 1 if dtype == pl.Date else 2**62]).cast(dtype)
    frame = pl.DataFrame({"when": times, "x": [1, 2], "y": [3, 4]})
    assert not read(frame, "y ~ x")[1]
    assert [problem.value for problem in read(frame, "y ~ when")[1].found][1:] == ["a time out of range"]
    assert sources.as_text(unguided(frame)["when"])[1] == "a time out of range"


@pytest.mark.parametrize("line", [b"\n", b" \n"])
def test_endless_empty_rows_are_refused(read, tmp_path, monkeypatch, line):
    monkeypatch.setattr(text, "MOST_EMPTY_ROWS", 5000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"x,y\n1,2\n" + line * 3_000_000))
    with pytest.raises(DataError, match="over 5,000 empty rows"):
        read(tmp_path / "a.csv.gz", "y ~ x")


def test_faults_far_down_a_text_file_are_named(read, save, tmp_path):
    rows = "1.5,2\n" * 700_000
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(f"x,y\n{rows}".encode())[:-20])
    with pytest.raises(DataError, match="Cannot read"):
        read(tmp_path / "a.csv.gz", "y ~ x")
    for tail, cause in ((f'"{rows}', "never closed"), ("1" * 3_000_000, "a line of over")):
        with pytest.raises(DataError, match=cause):
            read(save(f"x,y\n{rows}{tail}"), "y ~ x")


def test_reading_text_imports_no_pandas_and_may_stop_early(save):
    script = (
        "import sys\nfrom veilfit.data import problems, site, sources, table\n"
        "tables = sources.tables(sys.argv[1], table.Reading('a', None, site.Site(), problems.Problems()))\n"
        "next(tables)\nassert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, save("x,y\n" + "1.5,2\n" * 10_000_000)], check=True, timeout=120)
