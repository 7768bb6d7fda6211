"""What a final training says and logs for a task that is not sorting."""

from support import ROOT, Heard

import sortsweep
from sortsweep.runner.final_training import _test_key
from sortsweep.tracking.database import open_database
from sortsweep.utils.folders import RunsFolder


def test_a_model_that_does_not_sort_is_offered_only_what_applies(runs):
    source = ROOT / "search_spaces/parity.py"
    recipe = {
        "task": {"factory": f"{source}:Parity", "args": {"bits": 2}, "length": 4, "dim": 1, "sigma_max": 1},
        "model": {"factory": f"{source}:network", "args": {"width": 4}},
        "training": {"batch_size": 8, "sequences": 8},
        "curriculum": {"lambdas": [0.5], "iterations": 2},
        "evaluation": {"validation": 20, "test": 20, "per_pixel": 1},
    }
    listener = Heard()
    result = sortsweep.train(recipe, runs=runs, listener=listener)
    assert not result["sorts"]
    assert result["needs_allow_factory"] == ["evaluate", "load_model"]
    assert "window 1: λ = 0.5, window accuracy " in listener.text


def test_mlflow_takes_the_test_score_of_any_metric(runs):
    from mlflow import MlflowClient

    names = ["loss", "val/top-1", "F1 (%)", "F1 [%]", "a//b", "../up", "end/", "/", "größe", "x" * 300]
    client = MlflowClient(open_database(RunsFolder.at(runs)))
    run_id = client.create_run(client.create_experiment("names")).info.run_id
    for value, name in enumerate(names):
        client.log_metric(run_id, _test_key(name), value)
    logged = client.get_run(run_id).data.metrics
    assert sorted(logged.values()) == list(range(len(names)))
    assert logged["test/val/top-1"] == 1
