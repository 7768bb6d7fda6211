"""Real sweeps through Ray, Optuna and MLflow."""

import shutil
import statistics
from pathlib import Path

import optuna
import pytest
from driving import RATES, cli, faulty, space, states
from mlflow import MlflowClient
from support import ROOT, TINY, Heard, fresh_metrics, tiny

import sortsweep
from benchmarks import audit
from sortsweep.api.tune import parse_duration
from sortsweep.config import cost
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


def test_the_shipped_tree_trains_67_windows_and_another_sweep_none(runs):
    path = ROOT / "search_spaces/schedule_tree.yaml"
    status = sortsweep.tune(path, SMALL, runs=runs)
    assert states(status) == ["complete"] * 27
    assert (status["compute"]["windows_trained"], status["compute"]["windows_reused"]) == (67, 135 - 67)
    audit.check_mlflow(runs, "schedule_tree")
    audit.check_scores(runs, "schedule_tree")

    stored = audit.finished_windows(runs)
    again = sortsweep.tune(path, SMALL, name="again", trials=3, runs=runs)
    assert [(t["windows_trained"], t["windows_reused"]) for t in again["trials"]] == [(0, 5)] * 3
    assert audit.finished_windows(runs) == stored
    alone = sortsweep.tune(path, SMALL, name="alone", trials=3, reuse=False, runs=runs)
    assert alone["compute"]["windows_trained"] == 15
    assert [t["metrics"] for t in alone["trials"]] == [t["metrics"] for t in again["trials"]]


def test_a_sweep_is_extended_until_its_space_is_used_up(runs):
    finite = space({"model.width": {"values": [4, 6, 8]}, "model.heads": {"values": [2, 4]}})
    first, heard = sortsweep.tune(finite, trials=2, runs=runs), Heard()
    whole = sortsweep.tune(finite, trials=9, runs=runs, listener=heard)
    assert whole["trials"][:2] == first["trials"]
    points = sorted((t["params"]["model.width"], t["params"]["model.heads"]) for t in whole["trials"])
    assert points == [(4, 2), (4, 4), (6, 2), (8, 2), (8, 4)]  # 6 is not divisible by 4
    assert "used up" in heard.text
    audit.check_mlflow(runs, "sweep")
    with pytest.raises(BadInput, match=r"(?s)training.lr: 0.01 -> 0.5.*--name"):
        sortsweep.tune(finite, {"training.lr": 0.5}, runs=runs)


def test_branches_share_their_parents_windows_and_replay(runs):
    tree = space(RATES | {"sweep.sampler": "branch", "sweep.seeds": 2})
    sortsweep.tune(tree, trials=3, runs=runs)
    status = sortsweep.tune(tree, trials=6, runs=runs)
    branches = [trial for trial in status["trials"] if trial["branch"]]
    assert len(branches) >= 3
    assert all(trial["windows_reused"] >= trial["branch"]["windows"] >= 1 for trial in branches)
    recipe = load_recipe(sortsweep.best("sweep", trial=branches[-1]["number"], runs=runs)["recipe"])[0]
    assert fresh_metrics(recipe) == branches[-1]["seeds"][0]["metrics"]
    audit.check_mlflow(runs, "sweep")
    assert "Branches are not points of the search space" in (runs / "sweeps/sweep/report.html").read_text()
    views = client(runs).get_experiment(status["mlflow_experiment_id"]).tags.values()
    assert any("curriculum.lambdas" in view for view in views)


def test_a_moved_folder_and_a_deleted_experiment(runs, tmp_path):
    status = sortsweep.tune(space(RATES), trials=1, runs=runs)
    moved = shutil.move(runs, tmp_path / "ailleurs à #2?")
    audit.check_mlflow(moved, "sweep")
    client(moved).delete_experiment(status["mlflow_experiment_id"])
    assert states(sortsweep.tune(space(RATES), trials=2, runs=moved)) == ["complete"] * 2
    audit.check_mlflow(moved, "sweep")
    assert not runs.exists()


def test_the_front_of_two_objectives(runs):
    sized = space({"model.width": {"values": [4, 8, 16]}, "sweep.objective": ["accuracy", "flops"]})
    trials = sortsweep.tune(sized, runs=runs)["trials"]
    cheapest = min(trials, key=lambda trial: trial["metrics"]["flops"])
    assert cheapest["params"] == {"model.width": 4}
    assert cheapest["number"] in sortsweep.status("sweep", runs=runs)["front"]
    assert sortsweep.best("sweep", max_flops=cheapest["metrics"]["flops"], runs=runs)["trial"] == cheapest["number"]
    with pytest.raises(BadInput, match="The front has"):
        sortsweep.best("sweep", min_accuracy=1, runs=runs)


def test_pruning_is_recorded_and_goes_on_after_a_resume(runs):
    rates = [0.02, 0.021, 0.022, 1e-9]
    pruned = space(
        {
            "training.lr": {"values": rates},
            "curriculum.iterations": 30,
            "sweep.pruning": "asha",
            "sweep.start_from": [{"training.lr": lr} for lr in rates],
        }
    )
    assert states(sortsweep.tune(pruned, trials=3, runs=runs)) == ["complete"] * 3
    status = sortsweep.tune(pruned, trials=4, runs=runs)
    assert (status["trials"][3]["state"], status["trials"][3]["windows_trained"]) == ("pruned", 1)
    assert status["compute"]["flops_pruned"] == 2 * status["trials"][3]["metrics"]["flops"]
    study = optuna.load_study(study_name=None, storage=sqlite_uri(runs / "sweeps/sweep/study.db"))
    assert study.trials[3].state == optuna.trial.TrialState.PRUNED
    audit.check_mlflow(runs, "sweep")
    cut = sortsweep.best("sweep", trial=3, runs=runs)
    assert (cut["unfinished"], cut["recipe"]["curriculum"]["iterations"]) == (True, [30] * 3)
    assert "pruned after 1 of 3 windows" in cut["yaml"]
    assert f"{cut['metrics']['accuracy']:.4f}*" in cli("status", "sweep", "--runs", runs)[0]
    assert "unfinished: 1 of 3 windows" in Path(sortsweep.report("sweep", runs=runs)["report"]).read_text()


def test_the_shipped_factory_and_an_edit_to_it(runs, tmp_path):
    sortsweep.init(tmp_path)
    path, nets = tmp_path / "search_spaces/my_nets.yaml", tmp_path / "search_spaces/my_nets.py"
    first = sortsweep.tune(path, SMALL, trials=1, runs=runs)
    assert first["best_metrics"]["flops"] > 0
    sortsweep.best(path, tmp_path / "best.yaml", runs=runs)
    nets.write_text(nets.read_text().replace("nn.ReLU", "nn.Tanh"))
    with pytest.raises(BadInput, match="file was edited"):
        sortsweep.tune(path, SMALL, runs=runs)
    edited = sortsweep.tune(path, SMALL, trials=1, name="edited", runs=runs)
    assert edited["trials"][0]["params"] == first["trials"][0]["params"]
    assert edited["compute"]["windows_reused"] == 0
    assert (
        sortsweep.train(tmp_path / "best.yaml", reuse=False, device="cpu", runs=runs)["metrics"]
        == first["best_metrics"]
    )
    nets.write_text("from torch import nn\ndef build(length, dim, **args):\n    return nn.Linear(dim, 1)\n")
    with pytest.raises(BadInput, match="maps the shape"):
        sortsweep.tune(path, name="wrong", runs=runs)
    assert not (runs / "sweeps/wrong").exists()


def test_a_timeout_saves_and_the_next_run_goes_on(runs, tmp_path):
    slow, heard = space(faulty(tmp_path, pause=0.3)), Heard()
    assert "complete" not in states(sortsweep.tune(slow, timeout=4, runs=runs, listener=heard))
    assert "Time is up" in heard.text
    assert states(sortsweep.tune(slow, runs=runs)) == ["complete"]
    assert len((tmp_path / "steps").read_text().splitlines()) <= 24 - 2  # none twice
    audit.check_mlflow(runs, "sweep")


@pytest.mark.parametrize("resources", [{"cpus": 4000}, {"gpus": 0.5}])
def test_resources_that_do_not_exist_are_an_error(runs, resources):
    for _ in range(2):
        with pytest.raises(BadInput, match="no node has them"):
            sortsweep.tune(space({"sweep.resources": resources}), runs=runs)
    assert len(client(runs).search_runs(["1"])) == 1  # starts without a trial share one parent run


def test_a_tune_callback_and_optuna_see_each_window(runs):
    from ray.tune import Callback

    class Seen(Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            self.rows.append((trial.config["training.lr"], result["window"], result["lambda"], result["accuracy"]))

    seen = Seen()
    seen.rows = []
    sortsweep.tune(space(RATES), trials=2, runs=runs, callbacks=[seen])
    trials = read_trials(runs / "sweeps/sweep")
    expected = [(t.recipe.training.lr, w.number, w.lam, w.metrics["accuracy"]) for t in trials for w in t.windows]
    assert (sorted(seen.rows), len(expected)) == (sorted(expected), 6)
    told = optuna.load_study(study_name=None, storage=sqlite_uri(runs / "sweeps/sweep/study.db")).trials
    assert [t.intermediate_values for t in told] == [
        {w.number: w.metrics["accuracy"] for w in t.windows} for t in trials
    ]


def test_train_takes_a_large_models_windows_from_the_sweep(runs):
    large = {"model.width": 512, "model.ff_width": 512, "training.batch_size": 64, "curriculum.windows": 1}
    assert not cost.is_small(tiny(large))
    sortsweep.tune(space(large), runs=runs)
    assert sortsweep.train(runs / "sweeps/sweep/best.yaml", device="cpu", runs=runs)["windows"][0]["reused"]


def test_durations():
    assert [parse_duration(text) for text in ("2h", "1h30m", "90", "1.5 min")] == [7200, 5400, 90, 90]
    for text in ("soon", "0", "1h30", "-5s", "2 weeks"):
        with pytest.raises(BadInput):
            parse_duration(text)


def test_an_estimate_grows_with_the_work():
    small, large = (sortsweep.check(TINY, {"curriculum.iterations": n}, estimate=True)["estimate"] for n in (1, 10**6))
    assert large["flops"] == 10**6 * small["flops"] == sortsweep.check(TINY)["cost"]["flops"] * 500_000
    assert large["hours"] > small["hours"] > 0


def test_parallel_caps_the_trials_and_tpe_holds_slots_back(runs):
    from ray.tune import Callback

    class Crowd(Callback):
        most = 0

        def on_trial_start(self, iteration, trials, trial, **info):
            self.most = max(self.most, sum(other.status in ("RUNNING", "PENDING") for other in trials))

    crowd, heard, roomy = Crowd(), Heard(), space(RATES | {"sweep.resources.cpus": 0.1})
    sortsweep.tune(roomy, {"sweep.parallel": 1}, trials=3, runs=runs, callbacks=[crowd])
    assert crowd.most == 1
    sortsweep.tune(roomy, trials=12, timeout=0.1, runs=runs, listener=heard)
    assert "Running 4 at a time" in heard.text and "--set sweep.parallel=9" in heard.text


def test_seeds_are_raced_and_an_adaptive_winner_replays(runs):
    adaptive = space(RATES | {"curriculum.iterations": 6, "curriculum.advance_at": 0.1})
    sortsweep.tune(adaptive, trials=3, runs=runs)
    status = sortsweep.tune(adaptive, {"sweep.seeds": 3}, trials=3, runs=runs)
    winner, best = status["trials"][status["best"]], sortsweep.best("sweep", runs=runs)
    assert [seed["seed"] for seed in winner["seeds"]] == [0, 1, 2]
    assert winner["metrics"]["accuracy"] == statistics.fmean(seed["metrics"]["accuracy"] for seed in winner["seeds"])
    assert sum(best["recipe"]["curriculum"]["iterations"]) < 18 and "advance_at" not in best["yaml"]
    assert fresh_metrics(load_recipe(best["recipe"])[0]) == winner["seeds"][0]["metrics"]
    audit.check_mlflow(runs, "sweep")
    audit.check_scores(runs, "sweep")
