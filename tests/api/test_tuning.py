"""Real sweeps through Ray, Optuna and MLflow."""

import shutil
import statistics
from pathlib import Path

import optuna
import pytest
from driving import ONE_WORKER, RATES, cli, faulty, serial_space, space, states
from mlflow import MlflowClient
from support import ROOT, TINY, Heard, fresh_metrics, tiny

import sortsweep
from benchmarks import audit
from sortsweep.api.tune import parse_duration
from sortsweep.config.loading import load_recipe
from sortsweep.errors import BadInput
from sortsweep.search.study import read_trials
from sortsweep.tracking.database import open_database
from sortsweep.utils.files import sqlite_uri
from sortsweep.utils.folders import RunsFolder

pytestmark = pytest.mark.usefixtures("ray_cluster")
SMALL = {"task.length": 4, "training.batch_size": 16, "training.sequences": 16, "evaluation": TINY["evaluation"]}


def client(runs):
    return MlflowClient(open_database(RunsFolder.at(runs)))


def load_optuna_study(runs):
    return optuna.load_study(study_name=None, storage=sqlite_uri(runs / "sweeps/sweep/study.db"))


@pytest.mark.slow
def test_the_shipped_tree_trains_67_windows_and_a_second_sweep_reuses_them(runs):
    path = ROOT / "search_spaces/schedule_tree.yaml"
    status = sortsweep.tune(path, SMALL, runs=runs)
    assert states(status) == ["complete"] * 27
    assert status["compute"]["windows_trained"] == 67
    assert status["compute"]["windows_reused"] == 135 - 67
    audit.check_mlflow(runs, "schedule_tree")
    audit.check_scores(runs, "schedule_tree")

    stored = audit.finished_windows(runs)
    again = sortsweep.tune(path, SMALL | ONE_WORKER, name="again", trials=3, runs=runs)
    assert [(trial["windows_trained"], trial["windows_reused"]) for trial in again["trials"]] == [(0, 5)] * 3
    assert audit.finished_windows(runs) == stored

    alone = sortsweep.tune(path, SMALL | ONE_WORKER, name="alone", trials=3, reuse=False, runs=runs)
    assert alone["compute"]["windows_trained"] == 15
    assert [trial["metrics"] for trial in alone["trials"]] == [trial["metrics"] for trial in again["trials"]]


def test_a_sweep_is_extended_until_its_space_is_used_up(runs):
    finite = serial_space({"model.width": {"values": [4, 6, 8]}, "model.heads": {"values": [2, 4]}})
    first = sortsweep.tune(finite, trials=2, runs=runs)
    listener = Heard()
    whole = sortsweep.tune(finite, trials=9, runs=runs, listener=listener)
    assert whole["trials"][:2] == first["trials"]
    points = sorted((trial["params"]["model.width"], trial["params"]["model.heads"]) for trial in whole["trials"])
    assert points == [(4, 2), (4, 4), (6, 2), (8, 2), (8, 4)]  # A width of 6 cannot be split into 4 heads.
    assert "used up" in listener.text
    audit.check_mlflow(runs, "sweep")
    with pytest.raises(BadInput, match=r"(?s)training.lr: 0.01 -> 0.5.*--name"):
        sortsweep.tune(finite, {"training.lr": 0.5}, runs=runs)


def test_trials_share_their_first_windows_and_replay(runs):
    tree = serial_space({"curriculum.lambdas": [1, {"values": [0.1, 0.03, 0.01]}, 1e-4], "sweep.seeds": 2})
    sortsweep.tune(tree, trials=1, runs=runs)
    status = sortsweep.tune(tree, trials=3, runs=runs)
    assert [trial["windows_reused"] >= 1 for trial in status["trials"]] == [False, True, True]

    recipe, _ = load_recipe(sortsweep.best("sweep", trial=2, runs=runs)["recipe"])
    assert fresh_metrics(recipe) == status["trials"][2]["seeds"][0]["metrics"]
    audit.check_mlflow(runs, "sweep")


def test_a_sweep_survives_a_moved_runs_folder_and_a_deleted_experiment(runs, tmp_path):
    status = sortsweep.tune(space(RATES), trials=1, runs=runs)
    moved = shutil.move(runs, tmp_path / "ailleurs à #2?")
    audit.check_mlflow(moved, "sweep")
    client(moved).delete_experiment(status["mlflow_experiment_id"])
    assert states(sortsweep.tune(space(RATES), trials=2, runs=moved)) == ["complete"] * 2
    audit.check_mlflow(moved, "sweep")
    assert not runs.exists()


def test_two_objectives_give_a_pareto_front_that_best_chooses_from(runs):
    sized = serial_space({"model.width": {"values": [4, 8, 16]}, "sweep.objective": ["accuracy", "flops"]})
    trials = sortsweep.tune(sized, runs=runs)["trials"]
    cheapest = min(trials, key=lambda trial: trial["metrics"]["flops"])
    assert cheapest["params"] == {"model.width": 4}
    assert cheapest["number"] in sortsweep.status("sweep", runs=runs)["front"]
    assert sortsweep.best("sweep", max_flops=cheapest["metrics"]["flops"], runs=runs)["trial"] == cheapest["number"]
    with pytest.raises(BadInput, match="The Pareto front has"):
        sortsweep.best("sweep", min_accuracy=1, runs=runs)


def test_pruning_continues_after_a_resume_and_is_recorded(runs):
    rates = [0.02, 0.021, 0.022, 1e-9]
    pruned = serial_space(
        {
            "training.lr": {"values": rates},
            "curriculum.iterations": 30,
            "sweep.pruning": "asha",
            "sweep.start_from": [{"training.lr": lr} for lr in rates],
        }
    )
    assert states(sortsweep.tune(pruned, trials=3, runs=runs)) == ["complete"] * 3
    status = sortsweep.tune(pruned, trials=4, runs=runs)
    last_trial = status["trials"][3]
    assert last_trial["state"] == "pruned"
    assert last_trial["windows_trained"] == 1
    assert status["compute"]["flops_pruned"] == 2 * last_trial["metrics"]["flops"]
    assert load_optuna_study(runs).trials[3].state == optuna.trial.TrialState.PRUNED
    audit.check_mlflow(runs, "sweep")

    # Wherever the pruned trial's score is shown, it is marked as unfinished.
    exported = sortsweep.best("sweep", trial=3, runs=runs)
    assert exported["unfinished"] is True
    assert exported["recipe"]["curriculum"]["iterations"] == [30] * 3
    assert "pruned after 1 of 3 windows" in exported["yaml"]
    out, _ = cli("status", "sweep", "--runs", runs)
    assert f"{exported['metrics']['accuracy']:.4f}*" in out
    report = sortsweep.report("sweep", runs=runs)
    assert "(1 of 3 windows done)" in Path(report["report"]).read_text()


@pytest.mark.slow
def test_editing_the_shipped_factory_needs_a_new_sweep_and_leaves_old_recipes_intact(runs, tmp_path):
    sortsweep.init(tmp_path)
    path = tmp_path / "search_spaces/my_nets.yaml"
    nets = tmp_path / "search_spaces/my_nets.py"
    first = sortsweep.tune(path, SMALL, trials=1, runs=runs)
    assert first["best_metrics"]["flops"] > 0
    sortsweep.best(path, tmp_path / "best.yaml", runs=runs)

    nets.write_text(nets.read_text().replace("nn.ReLU", "nn.Tanh"))
    with pytest.raises(BadInput, match="file was edited"):
        sortsweep.tune(path, SMALL, runs=runs)
    edited = sortsweep.tune(path, SMALL, trials=1, name="edited", runs=runs)
    assert edited["trials"][0]["params"] == first["trials"][0]["params"]
    assert edited["compute"]["windows_reused"] == 0

    # The recipe holds the factory's code from before the edit.
    replayed = sortsweep.train(tmp_path / "best.yaml", reuse=False, device="cpu", runs=runs)
    assert replayed["metrics"] == first["best_metrics"]

    nets.write_text("from torch import nn\ndef build(length, dim, **args):\n    return nn.Linear(dim, 1)\n")
    with pytest.raises(BadInput, match="maps the shape"):
        sortsweep.tune(path, name="wrong", runs=runs)
    assert not (runs / "sweeps/wrong").exists()


def test_a_timeout_saves_the_sweep_and_the_next_call_resumes_it(runs, tmp_path):
    slow = space(faulty(tmp_path, pause=0.3))
    listener = Heard()
    assert "complete" not in states(sortsweep.tune(slow, timeout=4, runs=runs, listener=listener))
    assert "Time is up" in listener.text
    assert states(sortsweep.tune(slow, runs=runs)) == ["complete"]
    assert len((tmp_path / "steps").read_text().splitlines()) <= 24 - 2  # No step was trained twice.
    audit.check_mlflow(runs, "sweep")


@pytest.mark.parametrize("resources", [{"cpus": 4000}, {"gpus": 0.5}])
def test_resources_that_do_not_exist_are_an_error(runs, resources):
    for _ in range(2):
        with pytest.raises(BadInput, match="no node has them"):
            sortsweep.tune(space({"sweep.resources": resources}), runs=runs)
    assert len(client(runs).search_runs(["1"])) == 1  # Both launches share one parent run.


def test_a_tune_callback_and_optuna_see_each_window(runs):
    from ray.tune import Callback

    class ResultRecorder(Callback):
        def __init__(self):
            self.rows = []

        def on_trial_result(self, iteration, trials, trial, result, **info):
            self.rows.append((trial.config["training.lr"], result["window"], result["lambda"], result["accuracy"]))

    recorder = ResultRecorder()
    sortsweep.tune(serial_space(RATES), trials=2, runs=runs, callbacks=[recorder])
    trials = read_trials(runs / "sweeps/sweep")
    expected_rows = [
        (trial.recipe.training.lr, window.number, window.dials["lambda"], window.metrics["accuracy"])
        for trial in trials
        for window in trial.windows
    ]
    assert len(expected_rows) == 6
    assert sorted(recorder.rows) == sorted(expected_rows)

    curves = [{window.number: window.metrics["accuracy"] for window in trial.windows} for trial in trials]
    assert [trial.intermediate_values for trial in load_optuna_study(runs).trials] == curves


def test_train_takes_a_large_models_windows_from_the_sweep(runs):
    large = {"model.width": 512, "model.ff_width": 512, "training.batch_size": 64, "curriculum.windows": 1}
    assert not tiny(large).preset.is_small
    sortsweep.tune(space(large), runs=runs)
    result = sortsweep.train(runs / "sweeps/sweep/best.yaml", device="cpu", runs=runs)
    assert result["windows"][0]["reused"]


def test_durations_are_parsed_and_unclear_ones_are_refused():
    assert [parse_duration(text) for text in ("2h", "1h30m", "90", "1.5 min")] == [7200, 5400, 90, 90]
    for text in ("soon", "0", "1h30", "-5s", "2 weeks"):
        with pytest.raises(BadInput):
            parse_duration(text)


def test_an_estimate_grows_with_the_work():
    small = sortsweep.check(TINY, {"curriculum.iterations": 1}, estimate=True)["estimate"]
    large = sortsweep.check(TINY, {"curriculum.iterations": 10**6}, estimate=True)["estimate"]
    assert large["flops"] == 10**6 * small["flops"] == sortsweep.check(TINY)["cost"]["flops"] * 500_000
    assert large["hours"] > small["hours"] > small["training_hours"] > 0


def test_parallel_limits_the_running_jobs_and_tpe_leaves_slots_free(runs):
    from ray.tune import Callback

    class JobCounter(Callback):
        most_at_once = 0

        def on_trial_start(self, iteration, trials, trial, **info):
            active = sum(other.status in ("RUNNING", "PENDING") for other in trials)
            self.most_at_once = max(self.most_at_once, active)

    many_slots = space(RATES | {"sweep.resources.cpus": 0.1})
    counter = JobCounter()
    sortsweep.tune(many_slots, {"sweep.parallel": 1}, trials=3, runs=runs, callbacks=[counter])
    assert counter.most_at_once == 1

    listener = Heard()
    sortsweep.tune(many_slots, trials=12, timeout=0.1, runs=runs, listener=listener)
    assert "Running 4 at a time" in listener.text
    assert "--set sweep.parallel=9" in listener.text


def test_seeds_are_raced_and_an_adaptive_winner_replays(runs):
    adaptive = serial_space(RATES | {"curriculum.iterations": 6, "curriculum.advance_at": 0.1})
    sortsweep.tune(adaptive, trials=3, runs=runs)
    status = sortsweep.tune(adaptive, {"sweep.seeds": 3}, trials=3, runs=runs)
    winner = status["trials"][status["best"]]
    assert [seed["seed"] for seed in winner["seeds"]] == [0, 1, 2]
    assert winner["metrics"]["accuracy"] == statistics.fmean(seed["metrics"]["accuracy"] for seed in winner["seeds"])

    # The best recipe lists the iterations that really ran, which are fewer than the 18 that were planned.
    best = sortsweep.best("sweep", runs=runs)
    assert sum(best["recipe"]["curriculum"]["iterations"]) < 18
    assert "advance_at" not in best["yaml"]
    recipe, _ = load_recipe(best["recipe"])
    for seed in winner["seeds"]:
        assert fresh_metrics(recipe.model_copy(update={"seed": seed["seed"]})) == seed["metrics"]
    assert f"it has accuracy {winner['seeds'][0]['metrics']['accuracy']:.4f}" in best["yaml"]
    trained = sortsweep.train(runs / "sweeps/sweep/best.yaml", runs=runs)
    assert [window["reused"] for window in trained["windows"]] == [True] * 3
    assert trained["metrics"] == winner["seeds"][0]["metrics"]
    audit.check_mlflow(runs, "sweep")
    audit.check_scores(runs, "sweep")
