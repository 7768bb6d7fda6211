"""The summary, the tables and the plots of a sweep that searches its budget."""

import itertools

import made_up
import pytest
from made_up import DIGITS, dial_file, dial_recipe, finished_job
from matplotlib.backends.backend_agg import FigureCanvasAgg

from sortsweep.config.loading import load_space
from sortsweep.config.objective import Objective
from sortsweep.config.ranges import Choice, Interval
from sortsweep.config.short_schedule import short_schedule
from sortsweep.reports import search_plots
from sortsweep.runner.publishing import build_report
from sortsweep.search.budgets import best_at_each_budget
from sortsweep.search.trial import Trial

LOSS = Objective("min:loss")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return build_report(*made_up.budget_sweep(tmp_path_factory.mktemp("budgets")))


def colliding_labels(figure):
    """The pairs of tick labels and point labels that overlap."""
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    labels = []
    for axes in figure.axes:
        labels += axes.texts
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
            labels += [tick.label1 for tick in ticks if low <= tick.get_loc() <= high]
    boxes = [(text.get_text(), text.get_window_extent(renderer)) for text in labels if text.get_visible()]
    pairs = itertools.combinations([(text, box) for text, box in boxes if text], 2)
    return [(text, other) for (text, box), (other, other_box) in pairs if box.overlaps(other_box)]


def test_the_summary_names_the_best_trial_at_each_budget(report):
    status = report.status
    assert [(best["budget"], best["trial"]) for best in status["best_at_budget"]] == [(300, 5), (600, 8), (900, 10)]
    expected = "At 600 steps, the best is trial 8, with validation accuracy 0.8000: digits 1→3→4→6 in 600 steps."
    assert expected in status["summary"]["notes"]


@pytest.mark.parametrize(
    ("range_", "expected"),
    [
        (300, []),
        ({"min": 100, "max": 1000}, [(400, 1), (700, 2), (1000, 3)]),
        ({"min": 100, "max": 1000, "step": 300}, [(100, 0), (400, 1), (700, 2), (1000, 3)]),
    ],
)
def test_the_budgets_of_an_interval(range_, expected):
    space = load_space(dial_file(DIGITS, curriculum={"windows": 2, "total_steps": range_}))
    trials = []
    for number, steps in enumerate([100, 400, 700, 1000]):
        params = {"curriculum.total_steps": steps}
        trials.append(Trial([finished_job(number, space.recipe_at(params), 1, params=params)]))
    found = best_at_each_budget(space, trials, ranking=[3, 2, 1, 0])
    assert [(best["budget"], best["trial"]) for best in found] == expected


def test_every_trial_counts_in_the_score_plots_and_the_importances(report):
    score_plots = {name: plot for name, plot in report.plots.items() if name.startswith("score_by")}
    assert {len(plot.rows) for plot in score_plots.values()} == {12}
    assert "score_by_training_batch_size" in score_plots
    budget_rows = score_plots["score_by_curriculum_total_steps"].rows
    assert [row["curriculum.total_steps"] for row in budget_rows] == made_up.STEPS
    assert "curriculum.total_steps" in {row["key"] for row in report.plots["importances"].rows}
    assert "Importances need" not in report.html


def test_a_long_schedule_is_cut_short():
    assert short_schedule([{"lambda": 3.0}, {"lambda": 0.361}, {"lambda": 1e-4}], 4000) == (
        "λ 3→0.36→0.0001 in 4,000 steps"
    )
    windows = [{"a": number, "b": number / 10, "c": 0} for number in range(1, 10)]
    assert short_schedule(windows, 90) == "a 1→…→9, b 0.1→…→0.9, … in 9 windows, 90 steps"


def test_no_labels_collide_in_the_reports_plots(report):
    plots = {name: plot for name, plot in report.plots.items() if not name.startswith("maps")}
    assert {name: colliding_labels(plot.figure) for name, plot in plots.items()} == {name: [] for name in plots}


def test_the_label_of_the_highest_point_stays_within_the_figure():
    trials = [Trial([finished_job(number, dial_recipe(), 0.5 - number / 10, ["accuracy"])]) for number in range(2)]
    figure = search_plots.front(trials, Objective("accuracy")).figure
    renderer = FigureCanvasAgg(figure).get_renderer()
    tops = {text.get_text(): text.get_window_extent(renderer).y1 for text in figure.axes[0].texts}
    assert tops["1"] <= figure.bbox.y1


def test_no_labels_collide_on_a_crowded_front_or_axis():
    trials = [Trial([finished_job(number, dial_recipe(), 1 / (1 + number))]) for number in range(30)]
    for trial in trials:
        trial.windows[-1].metrics["flops"] = 10**6 + 1000 * trial.number**3
    front = search_plots.front(trials, LOSS).figure
    assert colliding_labels(front) == []
    assert {"29", "0"} <= {text.get_text() for text in front.axes[0].texts}

    names = [f"a long option {number}" for number in range(30)]
    rates = [0.001 * 1.12**number for number in range(30)]
    for range_, values in [(Choice(tuple(names)), names), (Interval(1e-3, 3e-2, None, True), rates)]:
        plot = search_plots.score_against_key("key", range_, dict(zip(trials, values, strict=True)), LOSS)
        assert colliding_labels(plot.figure) == []


def test_the_page_draws_only_the_keys_whose_effect_is_beyond_chance(tmp_path, monkeypatch):
    monkeypatch.setattr(made_up, "LOSSES", [100 / steps + number / 1e4 for number, steps in enumerate(made_up.STEPS)])
    report = build_report(*made_up.budget_sweep(tmp_path))
    assert [name for name in report.shown_plots if name.startswith("score_by")] == ["score_by_curriculum_total_steps"]
    assert "score_by_training_lr" in report.plots
    assert report.html.index("window by window") < report.html.index("What affects the score")
