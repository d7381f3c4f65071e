"""A workbook gives what its visible sheet shows, or a message that names the cell."""

import re
import subprocess
import sys
import zipfile

import openpyxl
import pytest
from support.world import World, described

import veilfit
from veilfit import DataError, Site
from veilfit.data.excel import UNCALCULATED, workbook_rows
from veilfit.data.problems import Problems
from veilfit.data.table import Reading

HEADER = ["note", "x", "arm", "y"]
RECORDS = [[f"n{i}", i * 7 % 23 + 0.125, "ab"[i // 2 % 2], i * 5 % 17] for i in range(40)]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    settings = described("y ~ x + arm", columns={"arm": {"levels": ["a", "b"]}})
    return World(tmp_path_factory.mktemp("workbooks")).draw_up(settings)


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for row in [HEADER, *RECORDS]:
        sheet.append(row)
    return sheet


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.xlsx"


@pytest.fixture
def check(study, sheet, path):
    def run(*edits, **site):
        sheet.parent.save(path)
        rewrite(path, edits)
        return veilfit.check(study, path, site=Site(**site))

    return run


def rewrite(path, edits):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            for pattern, replacement in edits:
                xml = re.sub(pattern, replacement, xml)
            archive.writestr(name, xml)


def rows_of(path, **site):
    return list(workbook_rows(path, Reading(str(path), None, Site(**site), Problems())))


def refused(report):
    return [(problem.column, problem.row, problem.value) for problem in report.problems]


def complete_rows(report):
    assert not report.problems
    return report.rows_used


def test_rows_keep_their_places(path):
    sheet = openpyxl.Workbook().active
    sheet["C3"], sheet["D3"], sheet["C5"], sheet["D5"], sheet["C6"] = "x", "y", 1.234, True, 1.5e-7
    sheet.parent.save(path)
    assert rows_of(path) == [[], [], ["", "", "x", "y"], [], ["", "", "1.2340", "TRUE"], ["", "", "1.5e-07"]]


@pytest.mark.parametrize("number_format", ["0%", "0.00%", "0.0 %;[Red]-0.0 %"])
@pytest.mark.parametrize("edits", [[], [(r' r="[A-Z]*\d+"', "")]], ids=["addressed", "unaddressed"])
def test_a_percent_cell_is_refused_as_it_is_shown(sheet, check, number_format, edits):
    sheet["B4"], sheet["A5"] = 0.57, 0.2
    sheet["B4"].number_format = sheet["A5"].number_format = number_format
    assert refused(check(*edits)) == [("x", 4, "57%")]


@pytest.mark.parametrize("number_format", ['0"%"', r"0\%", "0_%"])
def test_a_percent_sign_that_does_not_scale_is_only_a_unit(sheet, check, path, number_format):
    sheet["B4"], sheet["B4"].number_format = 57, number_format
    assert (complete_rows(check()), rows_of(path)[3][1]) == (40, "57")


def test_a_value_merged_down_fills_its_rows_and_a_header_does_not(sheet, check, path):
    sheet.insert_rows(2)
    for cells in ["A1:A2", "B1:B2", "C1:C2", "D1:D2", *(f"C{row}:C{row + 1}" for row in range(3, 43, 2))]:
        sheet.merge_cells(cells)
    assert complete_rows(check()) == 40
    assert [row[2:3] for row in rows_of(path)] == [["arm"], [], *([record[2]] for record in RECORDS)]


def test_a_record_on_two_lines_counts_once(sheet, check):
    for column in "BCD":
        sheet.merge_cells(f"{column}2:{column}3")
    assert complete_rows(check()) == 39


def test_a_value_merged_across_is_named_but_a_footnote_is_not(sheet, check):
    sheet["A43"] = "Measured on admission"
    sheet.merge_cells("A43:D43")
    sheet.merge_cells("B6:C6")
    assert refused(check()) == [("arm", 6, "merged with B6: unmerge the cells")]


SAVED_BY_EXCEL = (' fullCalcOnLoad="1"', "")


@pytest.mark.parametrize(
    ("edits", "rows"),
    [
        ([], None),
        ([SAVED_BY_EXCEL], None),
        ([("<v ?/>|<v></v>", "")], None),
        ([("<v ?/>|<v></v>", "<v>0</v>")], None),
        ([("<v ?/>|<v></v>", "<v>3</v>")], 40),
        ([("<v ?/>|<v></v>", "<v>0</v>"), SAVED_BY_EXCEL], 40),
        ([("><f>", ' t="str"><f>'), SAVED_BY_EXCEL], 39),
    ],
)
def test_a_formula_needs_a_calculated_value(sheet, check, edits, rows):
    sheet["D41"] = sheet["A7"] = "=1+2"
    if rows:
        assert complete_rows(check(*edits)) == rows
    else:
        assert refused(check(*edits)) == [("y", 41, UNCALCULATED)]


def test_only_the_error_for_not_available_is_a_gap(sheet, check):
    sheet["B2"], sheet["B3"], sheet["A4"] = "#N/A", "#DIV/0!", "#REF!"
    assert refused(check()) == [("x", 3, "#DIV/0!")]
    assert complete_rows(check(missing={"x": ["#DIV/0!"]})) == 38


@pytest.mark.parametrize("site", [{}, {"decimal": ","}])
def test_numbers_agree_with_text_that_has_a_decimal_comma(sheet, check, site):
    sheet["D2"] = "2,5"
    assert complete_rows(check(**site)) == 40


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(sheet, check, state):
    old = sheet.parent.copy_worksheet(sheet)
    old.title, old.sheet_state = "Old", state
    old.delete_rows(2, 5)
    assert (complete_rows(check()), complete_rows(check(sheet="Old"))) == (40, 35)
    sheet["B1"] = "renamed"
    assert "no such column" in check().problems[0].cause
    sheet.delete_cols(1, 4)
    with pytest.raises(DataError, match=r"--sheet: 'Sheet', 'Old' \(hidden\)"):
        check()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_stray_cell_far_to_the_right_costs_no_memory(sheet, check, path):
    sheet["XFD1000"] = sheet["XFC3"] = "stray"
    assert complete_rows(check()) == 40
    script = "import sys, veilfit; veilfit.draft(sys.argv[1]); print(open('/proc/self/status').read())"
    status = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True).stdout
    assert int(re.search(r"VmHWM:\s+(\d+)", status)[1]) < 350_000


def test_a_stray_cell_far_below_is_named(sheet, check):
    sheet["Z1048576"] = "stray"
    with pytest.raises(DataError, match=r"as far as Z1048576\. Delete"):
        check()


@pytest.mark.parametrize("edit", [("</sheetData>", ""), ('r="B2"', 'r="2B"'), ('r:id="rId1"', 'r:id="none"')])
def test_a_damaged_workbook(check, edit):
    with pytest.raises(DataError, match="cannot be read as a workbook"):
        check(edit)


def ods(path, *rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="Data">'
            f"{''.join(rows)}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return path


def ods_row(*cells, repeats=1):
    xml = "".join(
        f"<table:table-cell {cell}></table:table-cell>" if cell else "<table:covered-table-cell/>" for cell in cells
    )
    return f'<table:table-row table:number-rows-repeated="{repeats}">{xml}</table:table-row>'


ODS_HEADER = ods_row(*(f'office:value-type="string" office:string-value="{name}"' for name in "xy"))
ODS_SEVEN = 'office:value-type="float" office:value="7"'


def test_opendocument_percents_merges_and_formulas(tmp_path):
    path = ods(
        tmp_path / "data.ods",
        ODS_HEADER,
        ods_row(ODS_SEVEN, 'office:value-type="percentage" office:value="0.305"', repeats=2),
        ods_row(ODS_SEVEN + ' table:number-rows-spanned="2"', 'table:formula="of:=1+2"'),
        ods_row("", ODS_SEVEN),
    )
    assert rows_of(path) == [["x", "y"], ["7", "30.5%"], ["7", "30.5%"], ["7", UNCALCULATED], ["7", "7"]]


def test_a_stray_cell_in_opendocument_is_named(tmp_path):
    far = ods_row('table:number-columns-repeated="16383"', ODS_SEVEN)
    with pytest.raises(DataError, match="XFD1000"):
        rows_of(ods(tmp_path / "data.ods", ODS_HEADER, ods_row("", repeats=998), far))
