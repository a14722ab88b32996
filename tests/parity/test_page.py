"""The report's page in Chromium. With SAMEPIX_TEST_BROWSER set, its absence is a failure."""

import os
import shutil
from dataclasses import replace

import mistakes
import pytest
from recipes import Recipe

import samepix as sp

MARKUP = "<img src=x onerror=document.title='run'><u>&amp;\".png"


@pytest.fixture
def tab():
    program = shutil.which("chromium")
    if program is None:
        (pytest.fail if os.environ.get("SAMEPIX_TEST_BROWSER") else pytest.skip)("no chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser.new_context(offline=True).new_page()
        browser.close()


@pytest.mark.skipif(os.name != "posix", reason="such a file name needs POSIX")
def test_the_page_shows_the_difference_and_keeps_a_name_as_text(tab, photo_file, tmp_path):
    path, recipe = shutil.copy(photo_file, tmp_path / MARKUP), Recipe(side=96, shorter=110)
    theirs = replace(recipe, filter="bilinear")
    report = sp.check(mistakes.pipeline_of(recipe), path, devices=["cpu"], against=theirs)
    report.save(tmp_path / "report.html")
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto((tmp_path / "report.html").as_uri())

    text = tab.inner_text("body")
    assert MARKUP in text
    assert report.diagnosis.causes[0].fix in text
    assert (tab.title() != "run", tab.locator("u, img[src=x], script").count()) == (True, 0)
    assert [url for url in requests if not url.startswith("data:")] == [tab.url]
    widths = tab.eval_on_selector_all("img", "images => images.map(each => each.naturalWidth)")
    assert len(widths) >= 3
    assert all(widths)
