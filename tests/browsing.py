"""Helpers that open MLflow's pages in a real browser."""

import re
import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def browser():
    """Yield a Chromium page that can reach only this machine. Without Chromium, the test is skipped."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium, args=flags).new_context()
        context.route(lambda url: not url.startswith(("http://127.0.0.1", "file:")), lambda route: route.abort())
        yield context.new_page()


def visit(page, url, width=1440):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto("about:blank")  # MLflow's URLs differ only after the `#`, which alone would not load the page again.
    page.goto(url)
    return page


def close_assistant(page):
    """Close the panel that MLflow opens on a browser's first visit."""
    page.locator("[data-component-id='mlflow.assistant.chat_panel.close']").click()


def listed_trials(page, count):
    """Wait for MLflow's table to list `count` trials, and return their numbers from the top."""
    from playwright.sync_api import expect

    names = page.locator(".ag-row a", has_text=re.compile(r"^trial"))
    expect(names).to_have_count(count)
    from_the_top = sorted(names.all(), key=lambda name: name.bounding_box()["y"])
    return [int(name.inner_text().split()[1]) for name in from_the_top]


def target(page, name):
    """Return the URL of the link called `name` in a run's description."""
    return page.get_by_role("link", name=name, exact=True).first.evaluate("a => a.href")


@contextmanager
def opened(page, name):
    """Click the link called `name`, and yield the tab that it opens."""
    with page.context.expect_page() as new:
        page.get_by_role("link", name=name, exact=True).first.click()
    with new.value as tab:
        yield tab


def check_heatmap(page):
    from playwright.sync_api import expect

    picture = page.locator("img[src^='blob:']").first
    expect(picture).to_have_js_property("naturalWidth", 1600)
    expect(picture).to_be_in_viewport(ratio=1)


def check_links(page, shown, status):
    """Follow the links in `shown`, the result of `sortsweep ui`, for a sweep over `training.lr`.

    Returns the URLs of the links in the runs' descriptions, by name.
    """
    from playwright.sync_api import expect

    links = shown["links"]
    best = status["trials"][status["best"]]

    close_assistant(visit(page, links["trials"]))
    assert listed_trials(page, len(status["ranking"])) == status["ranking"]
    for column in ("score/accuracy", "cost/flops", "schedule", "training.lr"):
        expect(page.get_by_role("columnheader").filter(has_text=column).first).to_be_in_viewport()
    check_heatmap(visit(page, links["heatmaps"]))

    expect(visit(page, links["answer"]).get_by_text("sortsweep train").first).to_be_in_viewport()
    urls = {name: target(page, name) for name in (best["name"], "best.yaml", "the report")}
    with opened(page, "best.yaml") as tab:
        expect(tab.get_by_text("of the sweep").first).to_be_visible()
    with opened(page, "the report") as tab:
        expect(tab.frame_locator("iframe").first.get_by_text("The best of")).to_be_visible()

    assert best["mlflow_run_id"] in urls[best["name"]]
    visit(page, links["answer"]).get_by_role("link", name=best["name"], exact=True).click()
    page.get_by_text("Show more").first.click()
    expect(page.get_by_role("link", name="picture", exact=True).last).to_be_in_viewport()
    urls["this sweep"] = target(page, "this sweep")
    check_heatmap(visit(page, target(page, "its pictures")))
    return urls
