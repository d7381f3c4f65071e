"""Runs researcher/worked-example.md as it is written."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import docx
import matplotlib.image
import pandas as pd
import pytest
from support import ROOT

PAGE = (ROOT / "researcher" / "worked-example.md").read_text(encoding="utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
FROM_R = dict(list(pd.read_csv(ROOT / "tests/researcher/worked_example/reference.csv").groupby("model")))


def run(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    run([sys.executable, "-c", BLOCKS["python"]], folder)
    (folder / "opt.toml").write_text(BLOCKS["toml"], encoding="utf-8")
    return folder


@pytest.fixture(scope="module")
def results(folder, anvil):
    done = run([*shlex.split(BLOCKS["sh"].replace("\\\n", "")), "--json", "--rpc", anvil[0]], folder)
    assert "would refuse" not in done.stderr
    return json.loads(done.stdout)


def assert_agrees(rows, reference, model):
    # Half as much again as the bound, so that no draw of the jitter fails.
    bound = 1.5 * model["safeguards"]["bound_for_small_levels"]
    moved = ([row["estimate"] for row in rows] - reference.estimate) / reference.robust_error
    assert list(moved) == pytest.approx([0] * len(rows), abs=bound)
    assert [row["std_error"] for row in rows] == pytest.approx(list(reference.std_error), rel=bound / 2)


@pytest.mark.parametrize("name", ["preterm", "weight", "gums"])
def test_each_model_agrees_with_r_and_keeps_its_rows(results, name):
    model = results["models"][name]
    assert 0.99 <= model["n"] / FROM_R[name].n.iloc[0] <= 1
    assert_agrees(model["coefficients"], FROM_R[name], model)


def test_crude_and_subgroup_estimates_agree_with_r(results):
    preterm, gums = results["models"]["preterm"], results["models"]["gums"]
    crude = pd.concat(FROM_R[f"crude {name}"][1:] for name in ("Group", "Age", "Black", "Education", "Hypertension"))
    assert_agrees(preterm["crude"], crude, preterm)
    assert_agrees(gums["subgroups"][0]["effects"], FROM_R["subgroups"][-2:], gums)


def test_the_report_and_the_word_document_hold_the_paper(results, folder):
    page, document = (folder / "opt.html").read_text(encoding="utf-8"), docx.Document(folder / "opt.docx")
    cells = [[cell.text for cell in row.cells] for table in document.tables for row in table.rows]
    (age,) = (row for row in results["models"]["preterm"]["effects"] if row["term"] == "Age")
    quoted = "{ratio:.2f} ({ratio_low:.2f} to {ratio_high:.2f})".format(**age)
    assert next(row[3] for row in cells if row[0] == "Age, per 10 years") == quoted
    assert ["After delivery", "Reference", "", "Reference", ""] in cells
    assert next(row[3] for row in cells if row[0] == "Treatment, by Pocket depth at entry") == "<0.001"
    order = ["Analysed: 795", "Table 1.", "Median (quartiles)", quoted, "Over 12 against under 8", "The pooled AUC is"]
    order += ["Non-linearity", "effects within subgroups", "<h2>Methods", "not differential privacy"]
    places = [page.index(words) for words in order]
    assert places == sorted(places)
    assert page.count("<svg") == len(document.inline_shapes) == 7


def test_each_figure_is_a_png_and_an_svg(results, folder):
    pictures = sorted((folder / "figures").glob("*.png"))
    assert [path.stem for path in pictures[:3]] == ["figure-1-flow", "figure-2-forest", "figure-3-calibration"]
    assert [matplotlib.image.imread(path).shape[1] for path in pictures] == [1890] * 7
    assert all(ElementTree.parse(path.with_suffix(".svg")).getroot().tag.endswith("}svg") for path in pictures)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_the_recipe_for_r_gives_the_same_contrast(results, folder):
    (folder / "recipe.R").write_text(BLOCKS["r"])
    printed = run(["Rscript", "recipe.R"], folder).stdout.split()[1:]
    (contrast,) = results["models"]["preterm"]["contrasts"]
    expected = [contrast[key] for key in ("ratio", "ratio_low", "ratio_high")]
    assert list(map(float, printed)) == pytest.approx(expected, rel=1e-6)
