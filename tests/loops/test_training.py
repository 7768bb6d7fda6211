import copy
import dataclasses
import json
import pickle
from pathlib import Path

import matplotlib.image
import pytest
from driving import cli
from own_loops import LENGTHS, Recording, follow, function, recipe, script

import sortsweep
from benchmarks.common import ROOT
from sortsweep.config.loading import load_space
from sortsweep.errors import BadInput
from sortsweep.loop import Misused, Paused
from sortsweep.tracking.database import open_database
from sortsweep.utils.folders import RunsFolder


def test_a_closure_is_trained_at_scale_and_its_figure_reaches_mlflow(runs, tmp_path):
    from mlflow import MlflowClient

    offset = 100

    def loop(run, width):
        from matplotlib.figure import Figure

        total = sum(step.dials["length"] for step in run.schedule)
        run.report({"loss": total + offset, "width": width}, Figure(figsize=(3, 2), facecolor="red"))
        run.report_test({"loss": len(run.schedule)})

    result = sortsweep.train(recipe({"args": {"width": 8}}), loop=loop, scale=3, runs=runs)
    assert (result["metrics"]["loss"], result["metrics"]["width"]) == (3 * sum(LENGTHS) + offset, 8)
    assert result["test"] == {"loss": 18}

    client = MlflowClient(open_database(RunsFolder.at(runs)))
    assert client.get_run(result["mlflow_run_id"]).data.metrics["test/loss"] == 18
    artifacts = Path(client.download_artifacts(result["mlflow_run_id"], "", str(tmp_path)))
    pictures = [matplotlib.image.imread(path) for path in artifacts.rglob("*.png")]
    assert any(picture.shape[:2] == (200, 300) and (picture[..., :3] == [1, 0, 0]).all() for picture in pictures)


def test_a_command_that_prints_is_heard_in_the_log_of_train(runs, tmp_path):
    source = "print('hello')\nfor step in run.schedule: run.report({'loss': step.dials['length']})"
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe(script(tmp_path, source))))
    out, _ = cli("train", tmp_path / "recipe.yaml", "--device", "cpu", "--runs", runs, "--json")
    assert json.loads(out)["metrics"]["loss"] == 16
    assert "hello" in (runs / "trained/recipe/train.log").read_text()


def test_a_searched_dial_takes_only_its_values():
    space = load_space(ROOT / "search_spaces/length_warmup.yaml")
    schedules = [sortsweep.Schedule(point) for point in space.sample(40)]
    assert {window.dials["length"] for each in schedules for window in each.windows} == {16, 32, 64, 128, 256}
    with pytest.raises(BadInput, match="must be one of the values of length"):
        sortsweep.check(recipe({"command": ["python"]}, curriculum={"dials": {"length": [3, 16]}, "total_steps": 6}))


def test_the_shipped_language_model_learns_and_counts_its_flops(tmp_path):
    point = load_space(ROOT / "search_spaces/length_warmup.yaml", {"curriculum.total_steps": 30}).sample(1)[0]
    seen = follow(tmp_path, point, test_dials=[point.task.targets])
    assert max(seen.losses[-1], seen.tests[0]["loss"]) < 4  # Guessing among 256 bytes gives 5.5.
    assert 30 * 4e8 < seen.windows[-1].metrics["flops"] < 30 * 6e8


def test_a_function_that_catches_every_exception_is_still_stopped(tmp_path, capsys):
    class Pruning(Recording):
        def report(self, window, tests=()):
            raise SystemExit  # This is what `tune.report` does in a pruned trial.

    body = """
        try:
            for step in run.schedule:
                run.report({"loss": step.dials["length"]})
        except Exception:
            pass
        (run.folder / "went on").touch()
    """
    with pytest.raises(SystemExit):
        follow(tmp_path, recipe(function(tmp_path, body)), Pruning())
    assert not (tmp_path / "job/went on").exists()
    assert "Traceback" not in capsys.readouterr().err


def test_a_function_is_paused_when_the_observer_asks(tmp_path):
    class Pausing(Recording):
        def heartbeat(self, steps):
            return False

    with pytest.raises(Paused):
        follow(tmp_path, recipe(function(tmp_path, "for step in run.schedule: pass")), Pausing())


@pytest.mark.parametrize(
    ("body", "parameters", "message"),
    [
        ("pass", "run, width", "missing a required argument: 'width'"),
        ("run.report(0.5)", "run", "needs scores by name"),
        ("run.report({'loss': [1, 2]})", "run", "needs one number"),
    ],
)
def test_a_wrong_signature_or_report_stops_the_sweep(body, parameters, message, tmp_path):
    with pytest.raises(Misused, match=message):
        follow(tmp_path, recipe(function(tmp_path, body, parameters)))


def test_a_file_that_parses_the_command_line_on_import_is_told_what_to_do(tmp_path):
    loop = function(tmp_path, "pass")
    with (tmp_path / "loop.py").open("a") as file:
        file.write("import argparse\nargparse.ArgumentParser().parse_args(['--of-the-worker'])\n")
    with pytest.raises(Misused, match="exits when it is imported"):
        follow(tmp_path, recipe(loop))


def test_the_steps_of_a_run_are_plain_data():
    written = recipe({"command": ["python"]})
    step = sortsweep.current_run(default=written).schedule[3]
    plain = sortsweep.Schedule.load(written)[3]
    assert plain == step == pickle.loads(pickle.dumps(step)) == copy.deepcopy(step)
    assert dataclasses.replace(step, number=0).dials == plain.dials
    assert repr(step) == repr(plain)
    assert type(pickle.loads(pickle.dumps(step))) is type(plain)
