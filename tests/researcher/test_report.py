import shutil
from xml.etree import ElementTree

import docx
import matplotlib
import pytest
from playwright.sync_api import sync_playwright
from support.clinic import hospitals
from support.world import described

from veilfit import HomeError

HOSTILE = """</title></text></svg><script>window.hacked=1</script><img src=x onerror="window.hacked=1">'&amp;"""


@pytest.fixture
def page():
    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path) as browser:
        # The page's own policy is switched off, so that only escaping can pass the test.
        yield browser.new_page(bypass_csp=True, viewport={"width": 400, "height": 800})


def test_hostile_text_stays_text_in_chromium(page, world, tmp_path):
    world.researcher, world.owners[2] = world.party("<b>" + HOSTILE[:60]), world.party("<i onclick=x>")
    models = {
        HOSTILE: {"formula": f"stay ~ `{HOSTILE}` + arm"},
        "line": {"formula": f"died ~ `{HOSTILE}`", "family": "binomial"},
    }
    columns = {HOSTILE: {"unit": HOSTILE}, "arm": {"levels": ["a", HOSTILE, "c"]}}
    sites = [site.rename(columns={"age": HOSTILE}).replace({"arm": {"b": HOSTILE}}) for site in hospitals()]
    study = world.draw_up(described(title=HOSTILE, models=models, columns=columns, table_by="arm"))
    analysis = world.run(study, sites)
    analysis.report(tmp_path / "report.html")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())

    assert requested == [page.url]
    assert page.evaluate("window.hacked") is None
    assert page.locator("script, img, b, i, [onerror], [onclick]").count() == 0
    assert page.title() == page.locator("h1").inner_text() == HOSTILE
    shown = page.locator("body").inner_text()
    expected = [
        f"arm[T.{HOSTILE}]",
        f"{analysis['line'].params.iloc[1]:.6g}",
        "Odds ratio",
        "Table 1",
        "maximum likelihood",
    ]
    assert [text for text in [*expected, study.id, study.terms.contract] if text not in shown] == []
    assert (page.locator("svg").count(), page.locator("[id$=estimates] use").count()) == (5, 4)
    assert page.locator("[id$=band]").bounding_box()["width"] > 200
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.fixture
def priced(fit):
    """Its names look like matplotlib's formulas, or have no glyph in its font."""
    models = {"cost": {"formula": "stay ~ `$x^2$ 年齢`"}, "broken": {"formula": r"stay ~ `$\frac$`"}}
    sites = [site.rename(columns={"age": "$x^2$ 年齢", "years": r"$\frac$"}) for site in hospitals()]
    return fit(described(models=models), sites)


@pytest.mark.filterwarnings("error")
def test_the_report_is_the_same_each_time_whatever_the_users_settings(priced):
    first = priced.to_html()
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path", "font.size": 30}):
        assert priced.to_html() == first


def test_figures_keep_their_text_and_ids_and_follow_the_page(page, priced):
    page.set_content(priced.to_html())
    assert {"$x^2$ 年齢", r"$\frac$"} <= set(page.locator("svg text").all_text_contents())
    ids = page.eval_on_selector_all("[id]", "elements => elements.map(element => element.id)")
    assert len(ids) == len(set(ids))
    links = page.eval_on_selector_all("use", "elements => elements.map(element => element.getAttribute('href'))")
    assert links
    assert {link.removeprefix("#") for link in links} <= set(ids)

    def ink(**media):
        page.emulate_media(**media)
        fill = page.locator("svg text").first.evaluate("element => getComputedStyle(element).fill")
        assert fill == page.locator("h1").evaluate("element => getComputedStyle(element).color")
        return fill

    light = ink(color_scheme="light")
    assert ink(color_scheme="dark") != light
    assert ink(color_scheme="dark", media="print") == light


def test_labels_stay_text_in_word_and_in_the_figures(fit, tmp_path):
    label = HOSTILE[:40] + "\ufffe"
    columns = {"age": {"label": label}, "arm": {"levels": ["a", "b", "c"], "labels": ["a", label, "c"]}}
    settings = described(title=label, models={"../" + label: {"formula": "stay ~ age + arm"}}, columns=columns)
    analysis = fit(settings, hospitals())
    analysis.to_word(tmp_path / "paper.docx")
    assert HOSTILE[:40] + " " in [
        cell.text for cell in docx.Document(tmp_path / "paper.docx").tables[1].column_cells(0)
    ]
    flow, _, forest, _ = analysis.save_figures(tmp_path / "figures")
    assert HOSTILE[:30] in "".join(ElementTree.parse(forest).getroot().itertext())
    assert not [element for element in ElementTree.parse(flow).iter() if "script" in element.tag]
    (tmp_path / "taken.docx").write_text("mine")
    with pytest.raises(HomeError, match="exists already"):
        analysis.to_word(tmp_path / "taken.docx")
