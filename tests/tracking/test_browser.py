"""What a reader sees in MLflow's UI and in the report. The tests share one server and one browser."""

import re
from types import SimpleNamespace

import made_up
import pytest
from browsing import browser, close_assistant, listed_trials, target, visit
from playwright.sync_api import expect

import sortsweep
from sortsweep.api.ui import _result_with_links
from sortsweep.cli import messages
from sortsweep.listener import Listener
from sortsweep.runner import publishing
from sortsweep.search.study import Study
from sortsweep.tracking.recorder import Destination, track
from sortsweep.tracking.ui import HOST, free_port, serve_runs
from sortsweep.tracking.view import job_view

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A confirmed sweep, served. Its winner has a lower score than a trial that it beat on fresh seeds."""
    folder, runs = made_up.budget_sweep(tmp_path_factory.mktemp("site"))
    made_up.confirm(folder, runs, {7: [0.3, 0.32, 0.31], 10: [0.4, 0.42]}, control_losses=[0.9, 1, 0.8])
    port = free_port(5470)
    with browser() as page:
        assert publishing.publish(folder, runs, None, Listener(), lambda: publishing.attachments(folder, runs))
        with serve_runs(runs, port):
            url = f"http://{HOST}:{port}"
            links = _result_with_links(url, folder)["links"]
            close_assistant(visit(page, links["answer"]))
            status = sortsweep.status(folder.name, runs=runs.root)
            yield SimpleNamespace(page=page, url=url, links=links, folder=folder, runs=runs, status=status)


def expect_to_see(page, *texts):
    for text in texts:
        expect(page.get_by_text(text).first).to_be_in_viewport(ratio=1)


def test_every_view_has_one_order_after_confirm(site):
    ranking = site.status["ranking"]
    assert ranking[:4] == [7, 10, 11, 8]
    assert listed_trials(visit(site.page, site.links["trials"]), len(ranking)) == ranking
    expect_to_see(site.page, site.status["trials"][7]["schedule"])

    rows = visit(site.page, site.folder.report_file.as_uri()).locator("#trials td:first-child")
    assert [int(number) for number in rows.all_inner_texts()] == ranking
    leaderboard = messages.status(site.status)[0]
    assert [int(number) for number in leaderboard.columns[0].cells] == ranking


def test_the_menu_brings_back_a_view_that_a_reload_has_lost(site):
    page = visit(site.page, site.links["trials"])
    listed_trials(page, 12)
    page.reload()
    assert listed_trials(page, 12) == site.status["ranking"]
    page.get_by_role("button", name="budgets: trials, best first").click()
    page.get_by_text("budgets: trials, best first").last.click()
    expect(page.get_by_role("columnheader").filter(has_text="score/accuracy").first).to_be_in_viewport()


def test_the_winners_page_shows_the_whole_answer(site):
    summary = site.status["summary"]
    page = visit(site.page, site.links["answer"])
    expect_to_see(page, summary["schedule"], summary["score"], summary["verdict"], "sortsweep train", *summary["notes"])
    expect(page.get_by_text("Show more")).to_have_count(0)
    for name in ("trial 7", "best.yaml", "the report"):
        assert target(page, name).endswith("?workflowType=machine_learning")
    expect_to_see(visit(page, target(page, "best.yaml")), "Trial 7 of the sweep budgets")


def test_the_curves_are_wide_and_the_winners_lies_on_top(site):
    page = visit(site.page, site.links["charts"])
    assert listed_trials(page, 3) == site.status["ranking"][2::-1]
    chart = page.locator(".js-plotly-plot").first
    expect(chart.locator(".xtitle")).to_have_text("cost/flops")
    assert chart.bounding_box()["width"] > 600
    # Plotly draws its traces in order.
    assert chart.evaluate("plot => plot.data.at(-1).name").startswith("trial 7 ")


def test_the_slider_of_a_trial_has_room_for_its_picture(site):
    page = visit(site.page, site.links["slider"])
    page.get_by_placeholder("Search metric charts").fill("heatmap")
    params = page.get_by_text(re.compile(f"schedule={site.status['trials'][7]['schedule']}"))
    expect(params).to_be_visible()
    picture = page.locator("img[src^='blob:']").first
    expect(picture).to_have_js_property("naturalWidth", 800)
    # The picture is the top 360 pixels of a square of 800, and ends with its axis.
    box = picture.bounding_box()
    assert box["y"] + box["width"] * 360 / 800 < page.get_by_role("slider").first.bounding_box()["y"]


def test_the_winners_page_and_the_curves_follow_a_running_sweep(site):
    folder, runs = made_up.new_sweep(site.runs.root, "growing")
    objective = folder.space.sweep.main_objective
    with folder.lock(), Study.create(folder.path, folder.name, [objective.name]) as study:
        destination = Destination(runs, None, folder.name, study.uid, folder.path)
        with track(destination, Listener(), first_views=publishing.sweep_views(folder, runs, "running")) as recorder:
            for windows_done in (None, None, 2):
                job = made_up.add_trial(study, folder, runs, windows_done)
                recorder.show(job_view(study.trial_of(job), job, objective=objective))
                if job.state == "complete":
                    for view in publishing.views_after_job(folder, runs, study, job):
                        recorder.show(view)
        links = _result_with_links(site.url, folder)["links"]

    page = visit(site.page, links["answer"])
    expect_to_see(page, "The best of 2 complete trials is trial 1.", "still running, with 2 of 12", "accuracy 0.6250")
    assert listed_trials(visit(page, links["trials"]), 2) == [1, 0]
    assert listed_trials(visit(page, links["live"]), 3) == [2, 1, 0]
    chart = page.locator(".js-plotly-plot").first
    expect(chart.locator(".scatterlayer .point").first).to_be_attached()
    points = chart.evaluate("plot => Object.fromEntries(plot.data.map(trace => [trace.name, trace.y.length]))")
    assert points["trial 2"] == 2
    assert "live" not in site.links


@pytest.mark.parametrize("width", [390, 700, 1280, 1920])
def test_no_table_of_the_report_is_cut_even_in_a_wide_font(site, width):
    page = visit(site.page, site.folder.report_file.as_uri(), width=width)
    page.add_style_tag(content="body { font-family: monospace; letter-spacing: 1px; }")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    overhangs = page.evaluate("[...document.querySelectorAll('.table')].map(box => box.scrollWidth - box.clientWidth)")
    assert overhangs == [0, 0, 0]
