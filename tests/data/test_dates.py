"""Follow-up from two date columns, as sites save them."""

import datetime

import pandas as pd
import polars as pl
import pyreadstat
import pytest
from support.world import described

from veilfit import Site, StudyError
from veilfit.data import reader
from veilfit.researcher.study_file import StudyFile

DATES = {"began": {"date": True}, "ended": {"date": True}}
BEGAN = [datetime.date(2020, 1, 2), datetime.date(2019, 3, 4), datetime.date(1969, 5, 6)]
ENDED = [datetime.date(2020, 12, 31), datetime.date(2019, 4, 3), datetime.date(1970, 6, 5)]
DAYS = [364, 30, 395]


def study(columns=DATES):
    return described("Surv(ended - began, died) ~ x", "cox", columns=columns)


def rows(written=lambda day: day):
    dates = {"began": list(map(written, BEGAN)), "ended": list(map(written, ENDED))}
    return pd.DataFrame(dates | {"died": [1, 0, 1], "x": [1.5, 2.25, 3.5]})


def read(source, columns=DATES, **site):
    spec = StudyFile.load(study(columns)).spec
    reading = reader.Reader(spec, Site(**site))
    days = [day for block in reading.blocks("data", source) for day in block.values[spec.models[0].times[0].column]]
    return days, "\n".join(reading.problems.lines())


@pytest.mark.parametrize(
    "day", ["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%b-%Y", "%d%b%Y", "%B %d, %Y", "%Y%m%d"]
)
@pytest.mark.parametrize("time", ["", " 23:59", "T08:30:00.5+01:00", ":08:30:00", " 1:05 PM"])
def test_dates_in_text(tmp_path, day, time):
    rows(lambda date: date.strftime(day).upper() + time).to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    assert read(tmp_path / "a.csv") == (DAYS, "")


def test_dates_in_frames_workbooks_and_statistical_files(tmp_path):
    stamped = rows(lambda date: pd.Timestamp(date) + pd.Timedelta(hours=9))
    sources = [rows(), stamped, pl.DataFrame(rows().to_dict("list")), stamped.to_records(index=False)]
    writers = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}
    for suffix, write in (writers | {"xlsx": lambda frame, path: frame.to_excel(path, index=False)}).items():
        for name, frame in (("dates", rows()), ("times", stamped)):
            sources.append(tmp_path / f"{name}.{suffix}")
            write(frame, str(sources[-1]))
    for source in sources:
        assert read(source) == (DAYS, ""), source


def test_an_ambiguous_order_is_refused_until_the_site_settles_it():
    unsure = rows(lambda date: date.strftime("%d/%m/%Y"))[1:2]
    assert 'dates = "dmy"' in read(unsure)[1]
    assert read(unsure, dates="dmy") == ([30], "")
    assert "cannot be negative" in read(unsure, dates="mdy")[1]


def test_the_order_is_decided_over_the_whole_file(monkeypatch):
    monkeypatch.setattr(reader, "MOST_BLOCK_ROWS", 1)
    assert read(rows(lambda date: date.strftime("%m/%d/%Y"))[::-1]) == (DAYS[::-1], "")


def test_two_orders_in_one_file_are_refused():
    mixed = rows(lambda date: date.strftime("%d/%m/%Y")).assign(ended=["31/12/2020", "04/30/2019", "05/06/1970"])
    assert "row 2: '04/30/2019'" in read(mixed)[1]


@pytest.mark.parametrize("cell", ["31.02.2020", "31/12/20", "44196", "soon"])
def test_what_is_no_date_is_refused_by_row(cell):
    problems = read(rows(str).assign(ended=[cell, "NA", None]))[1]
    assert "not a date" in problems
    assert problems.endswith(f"row 1: {cell!r}")


def test_a_date_in_an_undeclared_column_names_the_key():
    assert "date = true" in read(rows(lambda date: date.strftime("%d.%m.%Y")), columns={})[1]


def test_a_date_cannot_have_levels():
    with pytest.raises(StudyError, match="a date is a column of the file"):
        StudyFile.load(study(DATES | {"began": {"date": True, "levels": ["a", "b"]}}))


def test_check_shows_dates_as_dates(world):
    text = repr(world.check(world.draw_up(study()), rows()))
    assert "1969-05-06" in text
    assert "2020-12-31" in text
