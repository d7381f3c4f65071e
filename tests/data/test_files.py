"""Each way of saving a file gives the clean file's sums, or a message that names the cause."""

import csv
import gzip
import io
import random
from fractions import Fraction

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from support import reference_data
from support.clinic import assert_same_terms, pooled_fit
from support.world import World, described

import veilfit
from veilfit import DataError, Site, StudyError
from veilfit.data import text
from veilfit.data.table import Reading

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "id": range(40),
        "x": RNG.uniform(-5, 3000, 40).round(2),
        "größe": RNG.choice(["klein", "groß"], 40),
        "y": RNG.normal(0, 2, 40).round(3),
    }
)
FRAME.loc[3, "x"] = np.nan
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")
LINES = CLEAN.splitlines()


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("files"))
    columns = {"größe": {"levels": ["klein", "groß"]}}
    return world, world.draw_up(described("y ~ x + größe", columns=columns)), world.draw_up()


@pytest.fixture
def read(studies, tmp_path):
    def read(content, name="data.csv", study=studies[1], **site):
        if isinstance(content, str | bytes):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
            content = tmp_path / name
        return veilfit.check(study, content, site=Site(**site))

    return read


@pytest.fixture(params=["whole", "in blocks"])
def _blocks(request, monkeypatch):
    """Small blocks send a small file down the path that large ones take."""
    if request.param == "in blocks":
        monkeypatch.setattr(text, "HEAD_LINES", 8)
        monkeypatch.setattr(text, "CHUNK", 90)
        monkeypatch.setattr(Reading, "block_rows", lambda *_: 4)


def assert_clean(review, read):
    assert not review.problems
    assert review.sums() == read(CLEAN, "clean.csv").sums()
    assert (review.rows_used, review.rows_dropped) == (39, 1)


VARIANTS = {
    "semicolons and decimal commas": GERMAN,
    "semicolons and points": FRAME.to_csv(index=False, sep=";"),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "BOM": FRAME.drop(columns="id").to_csv(index=False).encode("utf-8-sig"),
    "UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "titles": "Ward 3, spring\n\nExported by x\n" + CLEAN,
    "sep hint": "sep=;\n" + GERMAN,
    "empty rows": "\n".join([*LINES[:20], "", ",,,", *LINES[20:30], " , , , ", *LINES[30:], ",,,", "", ""]),
    "case and spaces": CLEAN.upper().replace(",", " , "),
    "reordered and extra": FRAME.assign(note='a, "b"\nc').iloc[::-1, ::-1].to_csv(),
    "trailing separators": "\n".join([LINES[0], *(line + "," for line in LINES[1:])]),
    "other gap": CLEAN.replace(",,", ",n/a,"),
    "NaN": CLEAN.replace(",,", ",NaN,"),
    "exponents": FRAME.to_csv(index=False, float_format="%.6E"),
    "thousands": FRAME.to_csv(index=False, float_format="{:,.3f}".format),
    "spaced thousands": FRAME.to_csv(index=False, sep=";", float_format=lambda v: f"{v:,.4f}".replace(",", "\u202f")),
    "minus sign": CLEAN.replace("-", "−"),
    "inch marks": "\n".join([LINES[0], *('5" ' + line for line in LINES[1:])]),
}


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("variant", VARIANTS)
def test_text_as_people_save_it(read, variant):
    assert_clean(read(VARIANTS[variant]), read)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_notes_with_line_breaks_stay_in_their_cell(read, ending):
    noted = FRAME.assign(note='Seen "today",\n\ntotal, 3')
    assert_clean(read(noted.to_csv(index=False).replace("\n", ending)), read)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("seed", range(4))
def test_quotes_breaks_and_ragged_rows_are_numbered_as_the_csv_module_does(read, studies, seed):
    rng = random.Random(seed)
    notes = ["a", '"b\nc"', '"d,\n1"', '"e""\n\n""f"', '""', '5" h', 'j"', '"k"l']
    for _ in range(10):
        rows = [f"{rng.choice(notes)},{i},{rng.choice(notes)},{i * i}\n" for i in range(40)]
        for _ in range(rng.randrange(8)):
            rows.insert(rng.randrange(8, 41), rng.choice(["\n", " \n", ",\n", "z\n", "a,1,b,2,c\n", "a,no,b,2\n"]))
        content = "".join(["a,x,b,y\n", *rows])
        records = list(enumerate(csv.reader(io.StringIO(content)), start=1))[1:]
        bad = {row for row, cells in records if "".join(cells).strip() and (len(cells) != 4 or cells[1] == "no")}
        review = read(content, study=studies[2])
        assert ({problem.row for problem in review.problems}, review.rows_used) == (bad, 40), content


def test_gzip_parquet_and_several_files(read, tmp_path):
    assert_clean(read(gzip.compress(GERMAN.encode("utf-16")), "data.csv.gz"), read)
    pl.read_csv(CLEAN.encode()).write_parquet(tmp_path / "d[1].parquet")
    assert_clean(read(tmp_path / "d[1].parquet"), read)
    FRAME[:15].to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    FRAME[15:30].to_excel(tmp_path / "b.xlsx")
    assert_clean(read([tmp_path / "a.csv", str(tmp_path / "b.xlsx"), FRAME[30:]]), read)


def test_the_same_file_twice_is_refused(read, tmp_path):
    read(CLEAN)
    (tmp_path / "copy.csv").write_text(CLEAN)
    with pytest.raises(DataError, match="count twice"):
        read([tmp_path / "data.csv", tmp_path / "copy.csv"])


def test_a_workbook_with_notes_and_a_title(read, tmp_path):
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["About this file"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Data", startrow=3, startcol=2, index=False, na_rep="NA")
    assert_clean(read(path), read)

    book = openpyxl.load_workbook(path)
    book.copy_worksheet(book["Data"])["D6"] = "twelve"
    book.save(path)
    with pytest.raises(DataError, match="--sheet: 'Data', 'Data Copy'"):
        read(path)
    assert [(each.row, each.value) for each in read(path, sheet="Data Copy").problems] == [(6, "twelve")]


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype({"x": "float32", "größe": "category"}),
        FRAME.astype(object),
        FRAME.to_records(),
        {name: FRAME[name].tolist() for name in FRAME},
        dict(FRAME) | {"x": np.ma.masked_equal(FRAME.x.fillna(7).to_numpy(), 7)},
        pl.read_csv(CLEAN.encode()).lazy(),
        pl.read_csv(CLEAN.encode()).cast({"x": pl.Decimal(10, 2), "größe": pl.Categorical}),
    ],
)
def test_frames_and_arrays(read, frame):
    assert_clean(read(frame), read)


def test_a_large_integer_is_squared_exactly(studies):
    review = veilfit.check(studies[2], {"x": np.array([4_000_000_001]), "y": np.array([1])})
    assert review.scan.cohorts[0].gram[1, 1] == 4_000_000_001**2


@pytest.mark.parametrize(
    ("content", "mark", "total"),
    [
        ('x,y\n"1,234",1\n5,2.5\n', ".", 1239),
        ('x,y\n"1,234",1\n5.5,2\n', ".", 1239.5),
        ("x;y\n1,234;1\n5;2\n", ",", 6.234),
        ("x;y\n1.234;1\n5;2\n", ",", 1239),
        ("x;y\n1.234;1\n5;2,5\n", ",", 1239),
        ("x\ty\n1.234\t1\n5\t2\n", ".", 6.234),
    ],
)
def test_an_ambiguous_number_is_never_guessed(read, studies, content, mark, total):
    (problem,) = read(content, study=studies[2]).problems
    assert (problem.row, problem.column, problem.value[2:]) == (2, "x", "234")
    assert "--decimal" in problem.cause
    assert read(content, study=studies[2], decimal=mark).sums()["sum of x"] == total


def with_row(row, base=LINES):
    return "\n".join([*base[:30], row, *base[30:]])


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    ("content", "cause", "value"),
    [
        (with_row("9,abc,klein,1"), "not a number", "abc"),
        (with_row("9,12%,klein,1"), "not a number", "12%"),
        (with_row("9,inf,klein,1"), "infinite", "inf"),
        (with_row("9,1e+300,klein,1"), "overflow", "1e+300"),
        (with_row("9,1,mittel,1"), "not one of the levels 'klein', 'groß'", "mittel"),
        (with_row("9,1,234,klein,1"), "do not have 4 cells", "9,1,234,klein,1"),
        (with_row("9,1,klein"), "do not have 4 cells", "9,1,klein"),
        (with_row('9,"1,5",klein,1'), "Use one mark", "1,5"),
        (with_row("9;1.5;klein;1", GERMAN.splitlines()), "Use one mark", "1.5"),
        (with_row("9;1.500;klein;1", GERMAN.splitlines()), "--decimal", "1.500"),
        ("\n".join([*LINES[:30], "Total,51000,,3.2"]), "look like totals", "Total"),
        ("\n".join([*LINES[:30], '"9,1,klein,1', '8",2,klein,1']), "stray quote", "9,1,klein,1\n8"),
    ],
)
def test_a_bad_row_is_named(read, content, cause, value):
    (problem,) = read(content).problems
    assert (problem.row, problem.value) == (31, value)
    assert cause in problem.cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("größe", "grösze"), "no such column. The header has 'id', 'x', 'grösze', 'y'. Did you mean"),
        (CLEAN.replace("id", "X", 1), "more than once"),
        ("", "no such column"),
        (LINES[0], "no row is complete"),
        (FRAME.assign(x=FRAME.x * 1e25), "'x' could overflow when pooled"),
        (FRAME.assign(x=FRAME.x * 1e-35), "'x' are so small"),
        (FRAME.assign(x=FRAME.x * 1e-90), "too small to carry"),
        (FRAME.assign(x=pd.Timestamp("2020-01-01")), "date = true"),
    ],
)
def test_a_bad_table_is_explained(read, content, cause):
    review = read(content)
    assert not review.ok
    assert cause in str(review)


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet", "data.csv.gz"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(DataError, match=name):
        read(CLEAN, name)


def test_other_things_that_are_not_tables(read, tmp_path):
    for data, cause in (
        (tmp_path / "absent.csv", "No such file"),
        (tmp_path, "not a regular file"),
        (np.ones((3, 2)), "no column names"),
        ("x" * 2_000_000, "a line of over"),
    ):
        with pytest.raises(DataError, match=cause):
            read(data)


def test_every_problem_is_reported_in_one_run(world):
    columns = {
        "age": {"range": [0, 110], "decimals": 0},
        "creat": {"range": [0, 20], "unit": "mg/dL"},
        "dead": {"levels": ["alive", "dead"]},
    }
    study = world.draw_up(described("dead ~ age + log(creat)", "binomial", columns=columns))
    review = world.check(
        study, {"age": [999, 40.5, 50, 60], "creat": [1, 88, 0, 1], "dead": ["dead", "?", "gone", "Alive"]}
    )
    found = {(each.row, each.column, each.value) for each in review.problems}
    assert found == {(1, "age", "999"), (2, "age", "40.5"), (2, "creat", "88"), (3, "creat", "0"), (3, "dead", "gone")}
    assert "range of 0 to 20 mg/dL" in str(review)
    assert "This site has 1 of the 10 rows that the study needs" in str(review)


def test_levels_are_the_declared_ones_however_a_site_spells_them(world):
    columns = {"g": {"levels": [1, 2]}, "sex": {"levels": ["Male", "NA"]}}
    study = world.draw_up(described("y ~ g + sex", columns=columns, missing=[-99]))
    data = {"y": [1, 2, 3, -99.0], "g": ["2.0", "1", " 2,0", "1"], "sex": ["male ", "na", "Male", "NA"]}
    levels = {each["name"]: each.get("levels") for each in world.check(study, data).columns()}
    assert levels == {"y": None, "g": {"1": 1, "2": 2}, "sex": {"Male": 2, "NA": 1}}


def test_a_site_may_write_codes_and_spellings_as_numbers_or_booleans(world, tmp_path):
    study = world.draw_up(described("y ~ sex", columns={"sex": {"levels": ["female", "male"]}}))
    (tmp_path / "site.toml").write_text("[levels.sex]\nfemale = [2, false]\nmale = [1]\n[missing]\ny = [0, -9.5]\n")
    (tmp_path / "data.csv").write_text("y,sex\n3,2.0\n4,FALSE\n5,1\n0.0,1\n-9.50,1\n")
    y, sex = veilfit.check(study, tmp_path / "data.csv", site=tmp_path / "site.toml").columns()
    assert (y["missing"], y["mean"], sex["levels"]) == (2, 4, {"female": 2, "male": 1})


def test_a_site_maps_its_own_names_spellings_and_codes(read, tmp_path, studies):
    local = CLEAN.replace("größe", "Wielkość").replace("klein", "mały").replace("groß", "duży").replace(",,", ",.,")
    (tmp_path / "site.toml").write_text(
        'encoding = "cp1250"\n[columns]\n"größe" = "wielkość"\nunused = "z"\n'
        '[levels."größe"]\nklein = ["mały"]\n"groß" = ["duży"]\n[missing]\nx = ["."]\n'
    )
    (tmp_path / "local.csv").write_bytes(local.encode("cp1250"))
    assert_clean(veilfit.check(studies[1], tmp_path / "local.csv", site=tmp_path / "site.toml"), read)
    with pytest.raises(StudyError, match="Did you mean 'klein'"):
        read(CLEAN, levels={"größe": {"kleim": ["s"]}})


def test_the_four_heart_hospitals_as_they_are(world, make_world):
    paths = [reference_data(f"heart/{name}.csv") for name in ("cleveland", "hungarian", "switzerland", "va")]
    columns = {"sex": {"levels": [0, 1]}, "cp": {"levels": [1, 2, 3, 4]}}
    world = make_world(owners=4)
    ours = world.run(
        world.draw_up(described("thalach ~ age + sex + cp + oldpeak", columns=columns)), paths, enforce=True
    )
    frames = [
        pd.read_csv(path, na_values="?").astype({"sex": int, "cp": int}).astype({"sex": str, "cp": str})
        for path in paths
    ]
    assert_same_terms(ours["main"], pooled_fit("thalach ~ age + sex + cp + oldpeak", frames))

    swiss = world.check(world.draw_up(described("thalach ~ chol")), paths[2], index=2, dataset="other")
    assert [each.waiver for each in swiss.refusals] == ["constant:chol"]


@pytest.mark.usefixtures("_blocks")
def test_the_sums_alone_are_exact_and_the_same_as_checks(read, studies, tmp_path):
    checked = read(CLEAN).sums()
    sums = veilfit.site_sums(studies[1], tmp_path / "data.csv")
    assert {name: float(value) for name, value in sums.items()} == checked
    assert sums["sum of x:y"] == sum(
        Fraction(str(x)) * Fraction(str(y)) for x, y in FRAME[["x", "y"]].dropna().to_numpy()
    )
    with pytest.raises(DataError, match="no such column"):
        veilfit.site_sums(studies[1], FRAME[["x"]])
