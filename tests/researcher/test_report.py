import shutil

import pytest
from playwright.sync_api import sync_playwright
from support.clinic import hospitals
from support.world import described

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
    assert [each for each in [*expected, study.id, study.terms.contract] if each not in shown] == []
    assert (page.locator("svg").count(), page.locator("svg circle").count()) == (3, 4)
    assert page.locator("polygon.band").bounding_box()["width"] > 200
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
