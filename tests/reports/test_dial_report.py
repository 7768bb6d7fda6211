"""The plots and the report of a sweep whose task has named dials."""

import html
import re

import pytest
from made_up import DIGITS, NOISE, dial_file, dial_recipe, diverged, finished_job, stored_space

from sortsweep.config.loading import load_space
from sortsweep.config.objective import WORST, Objective
from sortsweep.reports import schedule_plots, search_plots
from sortsweep.runner.publishing import build_report
from sortsweep.search.study import Study
from sortsweep.search.trial import Trial
from sortsweep.store.windows import FolderStore

LOSS = Objective("min:loss")


def trials_with(losses, dials=DIGITS, metrics=()):
    return [Trial([finished_job(number, dial_recipe(dials), loss, metrics)]) for number, loss in enumerate(losses)]


def stored_sweep(root, dials, objective, metrics):
    """A sweep with three complete trials, two that diverged, and one that an interruption cut off."""
    training = {"lr": {"min": 1e-4, "max": 1.0, "log": True}}
    space = load_space(dial_file(dials, training=training, sweep={"objective": objective}))
    folder, runs = stored_space(root, "made_up", space)
    with Study.create(folder.path, "made_up", space.sweep.objectives) as study:
        for number, loss in enumerate([0.5, 0.02, 0.1, 3.0, 4.0, 0.3]):
            params = {"training.lr": [1e-4, 3e-3, 1e-3, 0.3, 1.0, 1e-2][number]}
            made_up = finished_job(
                number, space.recipe_at(params), loss, metrics, FolderStore(runs.windows), params=params
            )
            job = study.add(made_up.proposal, space.ranges)
            study.set_keys(job, made_up.keys)
            for window in made_up.windows[: {3: 1, 4: 0, 5: 2}.get(number)]:
                study.add_window(job, window)
            if number in (3, 4):
                study.finish(job, "failed", reason="diverged", diverged=True)
            elif number != 5:
                study.finish(job, "complete")
    return folder, runs


@pytest.mark.parametrize(("objective", "best_so_far"), [("min:loss", [1, 1, 0.25]), ("max:margin", [0.5, 0.5, 0.8])])
def test_the_history_follows_the_objective_and_a_diverged_trial_lies_on_the_worse_edge(objective, best_so_far):
    objective = Objective(objective)
    trials = trials_with([1, 3, 0.25, 9], metrics=["margin"])
    diverged(trials[3].first_job, after_windows=1)
    plot = search_plots.history(trials, objective)
    star, line = plot.figure.axes[0].lines
    assert list(line.get_ydata()) == best_so_far
    assert (list(star.get_xdata()), list(star.get_ydata())) == ([3], [0 if objective.maximize else 1])
    assert plot.rows[3] == {"trial": 3, "kind": "diverged", objective.metric: None}


def test_the_front_of_a_loss_has_the_trials_that_no_cheaper_one_beats():
    rows = search_plots.front(trials_with([1, 3, 0.25]), LOSS).rows
    assert [row["on_front"] for row in rows] == [True, False, True]


def test_each_dial_has_a_panel_and_a_column_whatever_its_name():
    trials = trials_with([1.0], {"rate": DIGITS["digits"]} | NOISE, metrics=["rate"])
    leaders = schedule_plots.schedules(trials, LOSS)
    shown = [(axes.get_ylabel(), axes.get_yscale()) for axes in leaders.figure.axes]
    assert shown == [("rate", "linear"), ("noise", "log"), ("learning rate", "linear")]
    assert list(leaders.rows[0]) == ["trial", "step", "dial.rate", "noise", "rate"]
    last = schedule_plots.tree(trials, Objective("max:rate")).rows[-1]
    assert (last["rate"], last["score.rate"]) == (6, 0.5)


def test_the_stand_in_for_a_diverged_seed_is_not_plotted():
    candidate = {"name": "control", "scores": [0.5, WORST], "interval": [-WORST, WORST], "diverged": 1}
    plot = search_plots.intervals([candidate], LOSS)
    [axes] = plot.figure.axes
    assert [row["loss"] for row in plot.rows] == [0.5, None]
    assert axes.get_xlim()[1] < 1
    assert axes.get_yticklabels()[0].get_text() == "control\n(1 diverged)"


def test_compare_plots_the_objective():
    [trial] = trials_with([0.25])
    plot = schedule_plots.side_by_side({"a": trial.windows}, [{"name": "a", "mean": 0.25, "interval": None}], LOSS)
    assert [row["loss"] for row in plot.rows] == [1, 0.5, 0.25]
    assert plot.figure.axes[0].get_ylabel() == "validation loss"


def test_the_report_speaks_in_the_tasks_own_terms(tmp_path):
    metric = r"$\val$/<i>top-1"
    report = build_report(*stored_sweep(tmp_path, DIGITS | NOISE, f"max:{metric}", [metric]))
    page = re.sub(r'src="data:[^"]*"|<pre>.*?</pre>', "", report.html, flags=re.DOTALL)
    assert not re.search("λ|μ|σ|accuracy|precision|running|<i>", page)
    assert "<th>digits</th>" in page
    assert f"<th>target {html.escape(metric)}</th>" in page
    assert ">paused</td>" in page
    assert report.plots["maps_window_03"].caption == "After window 3, which has digits = 6, noise = 0.001."
    assert [row["trial"] for row in report.plots["history"].rows if row["kind"] == "diverged"] == [3, 4]
