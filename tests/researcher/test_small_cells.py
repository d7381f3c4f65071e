"""What is meant for publication shows no small count, and lets none be found by subtraction."""

import docx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import linprog
from support.clinic import COLUMNS, hospitals
from support.world import described

from veilfit.results.suppression import hidden_cells, hidden_groups
from veilfit.views.cohort import table1_table


@given(
    arrays(np.int64, array_shapes(min_dims=2, max_dims=2, max_side=4), elements=st.sampled_from([0, 1, 4, 5, 9, 60]))
)
def test_the_published_cells_and_margins_fix_no_small_cell(counts):
    counts[0, 0] += 20
    hidden, groups = hidden_cells(counts, 5), hidden_groups(counts.sum(axis=0), 5)
    cells = np.eye(counts.size).reshape(*counts.shape, -1)
    published = [*cells[~hidden[:, 1:]], *cells.sum(axis=1)[~hidden[:, 0]], cells.sum(axis=(0, 1))]
    published = np.array([*published, *np.delete(cells.sum(axis=0), groups, axis=0)])
    for sought in [*cells.reshape(counts.size, -1), *cells.sum(axis=0), *cells.sum(axis=1)]:
        if 0 < sought @ counts.ravel() < 5:
            low, high = (
                linprog(sign * sought, A_eq=published, b_eq=published @ counts.ravel()).fun for sign in (1, -1)
            )
            assert -high - low >= 4


def rows_of(analysis):
    return [[cell.strip() for cell in row] for row in table1_table(analysis).rows]


def test_a_small_cell_takes_a_second_row_with_it_in_every_view(fit, tmp_path):
    sites = [site.assign(rare=0) for site in hospitals()]
    for site in sites:
        site.loc[(site.arm == "c") & (site.sex == "m"), "arm"] = "a"
    men = sites[0].index[sites[0].sex == "m"][:3]
    sites[0].loc[men, ["arm", "rare"]] = "c", 1
    analysis = fit(described("stay ~ arm + rare", columns=COLUMNS, table_by="sex"), sites)
    rows = {row[0]: row[1:] for row in rows_of(analysis)}
    assert [rows[level][1:] for level in "bc"] == [["*", "*", ""]] * 2
    assert "*" not in [*rows["a"], rows["b"][0], rows["c"][0]]
    assert rows["rare"] == ["*", "*", "*", ""]

    analysis.to_word(tmp_path / "paper.docx")
    assert [[cell.text for cell in row.cells] for row in docx.Document(tmp_path / "paper.docx").tables[0].rows][
        1:
    ] == rows_of(analysis)
    assert not any(">3 (" in view or "| 3 (" in view for view in (analysis.to_html(), analysis.to_markdown()))
    assert "Correlations" not in analysis.to_html()
    analysis.min_cell = 1
    assert {row[0]: row[3] for row in rows_of(analysis)}["c"].startswith("3 (")


def test_a_small_group_hides_its_size_and_means_and_those_of_another(fit):
    sites = [site.assign(arm=site.arm.replace("c", "a")) for site in hospitals()]
    sites[0].loc[:2, "arm"] = "c"
    table = table1_table(fit(described("stay ~ arm", columns={"arm": COLUMNS["arm"]}, table_by="arm"), sites))
    assert table.header[3:5] == ["b (n = *)", "c (n = *)"]
    assert table.rows[1][3:] == ["*", "*", "", ""]


def test_the_flow_diagram_is_the_same_whatever_the_small_loss(fit):
    def flow(lost):
        sites = hospitals()
        sites[0] = sites[0][: 140 + lost].assign(age=sites[0].age.mask(sites[0].index >= 140))
        return fit(described("stay ~ age"), sites).flow()

    assert flow(1) == flow(4)
    assert (flow(4).branches[0].incomplete.rows, flow(5).branches[0].incomplete) == (None, ("age", 5))
    assert (flow(5).assessed, flow(5).is_approximate) == (475, False)


def test_a_described_variable_counts_its_missing_values_among_the_eligible_rows(fit):
    sites = [
        site.assign(age=site.age.mask(site.index < 20), creat=site.creat.mask(site.index < 10)) for site in hospitals()
    ]
    analysis = fit(described("stay ~ age + sex", columns=COLUMNS, table_by="sex", describe="creat"), sites)
    creat = analysis.table1().query("variable == 'creat'")
    assert list(creat.missing) == pytest.approx([30, np.nan, np.nan], nan_ok=True)
    assert [row[:2] for row in rows_of(analysis)[-2:]] == [["Known", "450"], ["Missing", "30"]]


def test_the_median_of_a_number_that_enters_by_its_logarithm_stands_under_its_group(fit):
    sites = [site.assign(age=site.age + 30 * (site.sex == "m")) for site in hospitals()]
    rows = rows_of(fit(described("stay ~ log(age) + sex", columns=COLUMNS, table_by="sex", screen=True), sites))
    everyone, women, men = (float(cell.split()[0]) for cell in rows[rows.index(["age", "", "", "", ""]) + 1][1:4])
    assert women < everyone < men
