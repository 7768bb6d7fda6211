"""MLflow's pages in a real browser."""

import re
import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


def check_links(chromium, shown, status):
    """Those that `ui` has `shown`, for a sweep of three windows a trial."""
    from playwright.sync_api import expect

    def visit(link):
        page = chromium.new_page(viewport={"width": 1500, "height": 1600})
        page.route(lambda url: not url.startswith(shown["url"]), lambda route: route.abort())
        page.goto(shown["links"][link])
        return page

    names = visit("trials").locator(".ag-row a", has_text=re.compile(r"^trial"))
    expect(names).to_have_count(len(status["ranking"]))
    from_the_top = sorted(names.all(), key=lambda name: name.bounding_box()["y"])
    assert [int(name.inner_text().split()[1]) for name in from_the_top] == status["ranking"]
    expect(visit("charts").get_by_text("cost/flops").first).to_be_visible()

    page, before = visit("heatmaps"), ""
    page.get_by_placeholder("Search metric charts").fill("heatmap")
    for step in range(4):
        expect(page.get_by_role("spinbutton")).to_have_value(str(step))
        picture = page.locator("img[src^='blob:']").first
        expect(picture).not_to_have_attribute("src", before)
        expect(picture).to_have_js_property("naturalWidth", 800)
        expect(picture).to_be_in_viewport(ratio=0.4)  # the maps fill its top 45%
        before = picture.get_attribute("src")
        page.get_by_role("slider").press("ArrowRight")
