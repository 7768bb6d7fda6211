import json

import pytest
from driving import cli, states
from own_loops import LENGTHS, function, recipe, script

import sortsweep
from sortsweep.errors import BadInput
from sortsweep.tracking.database import open_database
from sortsweep.utils.folders import RunsFolder

pytestmark = pytest.mark.usefixtures("ray_cluster")
SWEEP = {"name": "own", "parallel": 1, "objective": "min:loss"}


@pytest.mark.quick
def test_a_closure_is_searched_and_pruned(runs):
    offset = 100

    def loop(run, width):
        for step in run.schedule:
            print("width", width, "step", step.number)
            if step.ends_window:
                run.report({"loss": offset + width - step.dials["length"]})

    widths = [4, 3, 2, 50]
    sweep = SWEEP | {"trials": 4, "pruning": "median", "start_from": [{"loop.args.width": each} for each in widths]}
    space = recipe({"args": {"width": {"values": widths}}}, sweep=sweep)
    status = sortsweep.tune(space, loop=loop, runs=runs)
    assert states(status) == ["complete", "complete", "complete", "pruned"]
    assert status["best_metrics"]["loss"] == offset + 2 - 16

    log = (runs / "sweeps/own/sweep.log").read_text()
    assert "trial 3: width 50 step 1" in log
    assert "width 50 step 5" not in log
    assert "Traceback" not in log
    assert states(sortsweep.status("own", runs=runs)) == states(status)
    best = sortsweep.train(runs / "sweeps/own/best.yaml", scale=2, runs=runs)
    assert (best["metrics"]["loss"], best["windows"][-1]["steps"]) == (offset + 2 - 16, 12)


def test_a_killed_command_resumes_in_its_folder_and_keeps_only_its_new_scores(runs, tmp_path):
    from mlflow import MlflowClient

    source = """
        checkpoint = run.folder / "step"
        attempt, start = (2, int(checkpoint.read_text())) if checkpoint.exists() else (1, 0)
        print("attempt", attempt, "from step", start, file=sys.stderr)
        for step in run.schedule[start:]:
            if (attempt, step.number) == (1, 5):
                time.sleep(2)  # The scores so far reach MLflow.
                checkpoint.write_text("2")
                os.kill(os.getpid(), 9)
            run.report({"loss": 100 * attempt + step.dials["length"]})
    """
    (tmp_path / "own.yaml").write_text(json.dumps(recipe(script(tmp_path, source), sweep=SWEEP)))
    status = sortsweep.tune(tmp_path / "own.yaml", runs=runs)
    assert states(status) == ["complete"]
    assert "trial 0: attempt 2 from step 2" in (runs / "sweeps/own/sweep.log").read_text()

    client = MlflowClient(open_database(RunsFolder.at(runs)))
    logged = client.search_runs([client.get_experiment_by_name("own").experiment_id])
    losses = {metric.value for run in logged for metric in client.get_metric_history(run.info.run_id, "target/loss")}
    assert losses == {200 + length for length in LENGTHS[2:]}

    assert "216" in cli("status", "own", "--runs", runs)[0]
    assert "train.py" in cli("best", "own", "--runs", runs)[0]
    cli("report", "own", "--runs", runs)
    assert "216" in (runs / "sweeps/own/report.html").read_text()


def test_a_broken_rule_ends_the_sweep_at_its_first_trial(runs, tmp_path):
    loop = function(tmp_path, "for step in run.schedule: run.report({'loss': step.dials['length']})")
    space = recipe(loop, training={"lr": {"min": 0.01, "max": 0.1}}, sweep=SWEEP | {"trials": 5})
    with pytest.raises(BadInput, match=r"never reads `run\.lr`"):
        sortsweep.tune(space, runs=runs)
    assert states(sortsweep.status("own", runs=runs)) == ["failed"]
