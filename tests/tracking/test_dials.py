"""What MLflow shows of a task with named dials."""

from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import DIGITS, NOISE, dial_recipe, diverged, finished_job, with_addresses
from mlflow.utils.validation import path_not_unique, validate_param_and_metric_name
from support import tiny

from sortsweep.config.objective import Objective
from sortsweep.search.ranking import rank_trials
from sortsweep.search.trial import Trial
from sortsweep.store.windows import FolderStore
from sortsweep.tracking import descriptions, metric_keys
from sortsweep.tracking.experiment import Experiment
from sortsweep.tracking.pages import saved_view, sweep_pages
from sortsweep.tracking.view import job_view
from sortsweep.utils.folders import RunsFolder

LOSS = Objective("min:loss")


def view_of(job, objective=LOSS):
    return job_view(Trial([job]), job, objective=objective)


def test_a_run_has_each_dial_and_metric_under_its_own_key_and_only_once(runs):
    folder = RunsFolder.at(runs)
    metrics = ["val/top-1", "digits", "lr", "seeds"]
    job = finished_job(0, dial_recipe(DIGITS | NOISE), 0.25, metrics, FolderStore(folder.windows))
    Experiment(folder, None, "dials", "group").show(view_of(job, Objective("max:seeds")))
    # A new `Experiment` has to ask MLflow how many windows the run has.
    experiment = Experiment(folder, None, "dials", "group")
    job.reason = "The view has changed."
    run = experiment.client.get_run(experiment.show(view_of(job, Objective("max:seeds"))))

    own_scores = {f"window/{name}": 1 / 1.125 for name in ("val/top-1", "digits.metric", "lr.metric", "seeds")}
    assert run.data.metrics == {
        "cost/steps": 300,
        "window/digits": 6,
        "window/noise": 0.001,
        "window/log10_noise": -3,
        "window/lr": 0.001,
        "window/loss": 0.125,
        **own_scores,
        "target/loss": 0.25,
        **{f"target/{name}": 0.8 for name in metrics},
        "score/seeds.metric": 0.8,
        "score/seeds": 1,
        "cost/flops": 900_000,
        "cost/seconds": 3,
        "train/loss": 0.25,
    }
    assert run.info.run_name == "trial 0 · seeds 0.8000"
    assert len(experiment.client.get_metric_history(run.info.run_id, "window/digits")) == 3
    assert len(experiment.client.list_artifacts(run.info.run_id, "heatmaps")) == 2 * 3


def test_the_saved_view_ranks_and_shows_a_metric_whose_name_mlflow_refuses(runs):
    folder = RunsFolder.at(runs)
    experiment = Experiment(folder, None, "ranked", "group")
    objective = Objective("min:miss@`5`")
    recipe = dial_recipe()
    trials = [Trial([finished_job(number, recipe, loss, [objective.metric])]) for number, loss in enumerate([1, 9, 3])]
    for trial in trials:
        experiment.show(job_view(trial, trial.first_job, objective=objective))
    # The best trial's second seed diverges, which leaves the trial without a score.
    trials[1].jobs.append(diverged(finished_job(-1, recipe, 1, repeats=1), after_windows=0))
    for rank, trial in enumerate(rank_trials(trials, [objective.name]), start=1):
        experiment.show(job_view(trial, trial.first_job, objective=objective, rank=rank))

    pages = sweep_pages(objective, [], recipe.task.all_dials())
    assert pages["trials"]["orderByAsc"]
    ranked = experiment.client.search_runs([experiment.id], order_by=[f"{pages['trials']['orderByKey']} ASC"])
    assert [run.info.run_name for run in ranked] == [
        "trial 2 · miss@`5` 0.2500",
        "trial 0 · miss@`5` 0.5000",
        "trial 1 · miss@`5` none (2 seeds)",
    ]
    score_key = pages["trials"]["selectedColumns"][0].removeprefix("metrics.").strip("`")
    assert [str(run.data.metrics[score_key]) for run in ranked] == ["0.25", "0.5", "nan"]
    # Every task gets the charts of an accuracy. The UI leaves them out if no run has one.
    charted = set(pages["charts"]["chartsSearchFilter"].split("|"))
    assert charted - ranked[0].data.metrics.keys() == {"target/accuracy", "window/accuracy"}


def test_the_precision_limit_is_the_first_column_and_the_accuracy_is_charted():
    pages = sweep_pages(Objective("precision_limit"), [], tiny().task.all_dials())
    assert pages["trials"]["selectedColumns"][0] == "metrics.`score/precision_limit`"
    assert pages["charts"]["chartsSearchFilter"] == "target/accuracy|window/log10_lambda|window/lr|window/accuracy"


_AWKWARD_NAMES = st.sampled_from(
    ["lr", "lr.dial", "lr.metric", "x", "log10_x", "x.metric", "..", "a//b", "a/", "é" * 300]
)


@settings(derandomize=True, deadline=None)
@given(st.sets(_AWKWARD_NAMES | st.text(min_size=1), max_size=8), st.sets(st.sampled_from(["lr", "x", "log10_x"])))
def test_different_names_get_different_keys_that_mlflow_takes(metrics, dials):
    keys = [metric_keys.RATE, *map(metric_keys.dial_key, dials), *map(metric_keys.log_dial_key, dials)]
    keys += [metric_keys.window_score_key(name, dials) for name in metrics]
    assert len(set(keys)) == len(keys)
    for key in keys:
        assert validate_param_and_metric_name(key)
        assert not path_not_unique(key)
        assert len(key) <= 250


def test_a_description_has_room_for_many_dials_and_keeps_names_as_text():
    dials = {f"dial_{number}": NOISE["noise"] for number in range(6)}
    job = finished_job(0, dial_recipe(dials, curriculum={"windows": 100, "total_steps": 100}), 1e-20, ["a|<b>"])
    description = descriptions.run_description(view_of(job, Objective("max:a|<b>")), True)
    assert "target a&#124;&#60;b&#62;" in description
    assert "| 100&emsp;|" in description
    assert len(with_addresses(description)) < 4800


def test_the_pages_of_a_large_space_fit_into_a_tag_of_the_oldest_mlflow():
    dials = {f"probability_{index}": {"easy": 0.5, "target": 0.1, "log": True} for index in range(32)}
    recipe = dial_recipe(dials)
    keys = [f"curriculum.start.{name}" for name in dials]
    pages = sweep_pages(Objective("min:validation_loss"), keys, recipe.task.all_dials())
    assert max(len(saved_view("a sweep's page", 2**41, state)) for state in pages.values()) < 4900
