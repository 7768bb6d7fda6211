"""No score and no weight of a user's code outlives the data, the code or the state that gave it."""

import os
from pathlib import Path

import numpy as np
import pytest
from own_tasks import IMPORTS, SHARE, SIZE, own_recipe, pause_at
from support import Heard, trained

import sortsweep
from sortsweep.config.loading import load_space
from sortsweep.errors import BadInput
from sortsweep.runner.preflight import fingerprint
from sortsweep.usercode import installed

LINE = """
import glob, os
from pathlib import Path
class Task:
    def __init__(self):
        self.slope = float(SLOPE)
    def draw(self, count, generator, split, size):
        x = torch.randn(count, 1)
        return x, self.slope * x
    def loss(self, p, t):
        return (p - t).square()
build = lambda: nn.Linear(1, 1, bias=False)
"""
FROM_A_FOLDER = "next(Path('data').iterdir()).read_text()"


@pytest.fixture
def set_slope(tmp_path, monkeypatch):
    """A function that changes the data, both in a folder of the working directory and in the environment."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()

    def write(slope):
        Path("data/0.txt").write_text(str(slope))
        monkeypatch.setenv("LINE_SLOPE", str(slope))

    write(2)
    return write


def line(source, **sections):
    """Write the source to `line.py`, and return a recipe for it as a user would write it."""
    Path("line.py").write_text(IMPORTS + source)
    return {
        "task": {"factory": "line.py:Task", "dials": SIZE},
        "model": {"factory": "line.py:build"},
        "training": {"optimizer": "torch.optim:SGD", "lr": 0.3},
        "curriculum": {"windows": 2, "total_steps": 40},
        "evaluation": {"validation": 40, "test": 40},
    } | sections


def slope_of(result):
    return sortsweep.load_model(result["model"], allow_factory=True).network.weight.item()


@pytest.mark.parametrize(
    "source",
    [
        LINE.replace("SLOPE", FROM_A_FOLDER),
        LINE.replace("SLOPE", "Path(f'{os.getcwd()}/data/{0}.txt').read_text()"),
        LINE + "SLOPE = os.environ['LINE_SLOPE']",
    ],
    ids=["a folder", "an absolute f-string", "the environment, on import"],
)
def test_a_finished_training_trains_again_on_the_data_of_today(set_slope, runs, source):
    first = sortsweep.train(line(source), runs=runs)
    set_slope(-3)
    second = sortsweep.train(line(source), runs=runs)
    assert [slope_of(first), slope_of(second)] == pytest.approx([2, -3], abs=0.01)
    assert not any(window["reused"] for window in second["windows"])


class StopsAfterAWindow(Heard):
    def say(self, message):
        if message.startswith("window 1"):
            raise KeyboardInterrupt


@pytest.mark.parametrize(("slope", "name"), [(2, "recipe"), (-3, "recipe-2")])
def test_an_unfinished_training_resumes_unless_its_data_has_changed(set_slope, runs, slope, name):
    source = LINE.replace("SLOPE", FROM_A_FOLDER)
    # Only a training batch has 24 examples.
    source = source.replace("x = torch", "Path('draws.log').open('a').write('x' * (count == 24)); x = torch")
    recipe = line(source, training={"optimizer": "torch.optim:SGD", "lr": 0.3, "batch_size": 24})
    with pytest.raises(KeyboardInterrupt):
        sortsweep.train(recipe, runs=runs, listener=StopsAfterAWindow())
    set_slope(slope)
    Path("draws.log").unlink()
    result = sortsweep.train(recipe, runs=runs)
    assert (Path("draws.log").stat().st_size < 40) == (slope == 2)
    assert result["name"] == name
    assert slope_of(result) == pytest.approx(slope, abs=0.01)


FADE_IN = (
    LINE.replace("SLOPE", "2")
    + """
class build(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        COUNTER
    def forward(self, x):
        self.steps += self.training
        return self.steps / 8 * super().forward(x)
"""
)
COUNTERS = {"self.steps = 0": True, "self.register_buffer('steps', torch.zeros(()))": False}
"""Ways to count steps, each with whether `state_dict` loses the count."""


@pytest.mark.parametrize("step", [2, 6])
@pytest.mark.parametrize(("counter", "is_lost"), COUNTERS.items())
def test_a_training_starts_again_if_its_stored_weights_are_not_all_of_it(counter, is_lost, step):
    recipe = own_recipe(FADE_IN.replace("COUNTER", counter))
    store, resumed = pause_at(recipe, step)
    assert trained(recipe, store, observer=resumed).results[-1].metrics == trained(recipe).results[-1].metrics
    assert resumed.steps[0] == (1 if is_lost else step + 1)
    assert any("starts again" in note for note in resumed.notes) == is_lost


@pytest.mark.parametrize(("counter", "is_lost"), COUNTERS.items())
def test_train_says_when_the_saved_model_is_not_the_trained_one(runs, counter, is_lost):
    listener = Heard()
    sortsweep.train(own_recipe(FADE_IN.replace("COUNTER", counter)).to_dict(), runs=runs, listener=listener)
    assert ("outside `state_dict`" in listener.text) == is_lost


def test_a_tasks_own_parameter_is_saved_with_the_model(runs):
    source = LINE.replace("float(SLOPE)", "2; self.scale = nn.Parameter(torch.ones(()))")
    source = source.replace("(p - t)", "(self.scale * p - t)")
    result = sortsweep.train(own_recipe(source).to_dict(), runs=runs)
    assert sortsweep.load_model(result["model"], allow_factory=True).task_weights["scale"] != 1
    assert sortsweep.evaluate(result["model"], allow_factory=True)["test"] == result["test"]


def fingerprint_of(recipe):
    installed.start_afresh()
    return fingerprint([recipe])


@pytest.mark.parametrize("name", ["train", "validation", "test", "difficulty"])
def test_one_changed_item_of_a_dataset_changes_the_fingerprint(monkeypatch, name):
    source = """
    import os
    class Task:
        def __init__(self):
            for name in ("train", "validation", "test", "difficulty"):
                values = [float(index == 299 and os.getenv("CHANGED_PART") == name) for index in range(300)]
                setattr(self, name, values if name == "difficulty" else list(zip(values, values)))
        def loss(self, p, t): ...
    """
    recipe = own_recipe(source, SHARE)
    before = fingerprint_of(recipe)
    assert fingerprint_of(recipe) == before
    monkeypatch.setenv("CHANGED_PART", name)
    assert fingerprint_of(recipe) != before


def test_a_whole_number_and_its_float_are_different_spaces(set_slope):
    whole = load_space(line(LINE))
    assert list(whole.differences(load_space(line(LINE), {"task.dials.size.easy": 1.0}))) == ["task.dials.size.easy"]
    assert not whole.differences(load_space(line(LINE)))


def test_files_takes_folders_and_absolute_paths(set_slope, tmp_path):
    for listed, name in (("data", "data/0.txt"), (str(tmp_path / "data"), str(tmp_path / "data/0.txt"))):
        recipe = line(LINE.replace("SLOPE", FROM_A_FOLDER))
        recipe["task"]["files"] = [listed]
        loaded = load_space(recipe).recipe_at({})
        assert list(loaded.task.files) == [name]
        assert trained(loaded).results[-1].metrics["loss"] < 1e-3


GRID = {"dials": {"size": [1, {"values": [2, 3]}, 4]}, "steps": [10, 10, 10]}
"""Two trials that have their first window in common."""


def test_a_sweep_reads_relative_paths_and_goes_on_only_with_the_same_data_and_code(
    ray_cluster, set_slope, runs, tmp_path, monkeypatch
):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/line_net.py").write_text(IMPORTS + "build = lambda: nn.Linear(1, 1)")
    monkeypatch.syspath_prepend(tmp_path / "library")
    # The workers find the package in the working directory that they are given.
    source = "import sys; sys.path.append('library')" + LINE.replace("SLOPE", FROM_A_FOLDER)
    space = line(source, curriculum=GRID, sweep={"parallel": 1}, model={"factory": "line_net:build"})
    status = sortsweep.tune(space, trials=1, name="line", runs=runs)
    assert status["best_metrics"]["loss"] < 0.01

    def assert_refused(cause):
        with pytest.raises(BadInput, match=f"^{cause} changed since the sweep 'line' ran"):
            sortsweep.tune(space, trials=2, name="line", runs=runs)
        with pytest.raises(BadInput, match=f"^{cause} changed since the sweep 'line' ran"):
            sortsweep.confirm("line", runs=runs)

    set_slope(-3)
    assert_refused("the task's data")
    set_slope(2)
    extended = sortsweep.tune(space, trials=2, name="line", runs=runs)
    assert [trial["state"] for trial in extended["trials"]] == ["complete"] * 2
    (tmp_path / "library/line_net.py").write_text(IMPORTS + "build = lambda: nn.Linear(1, 1, bias=False)")
    assert_refused("the installed code")


def test_windows_are_shared_only_on_request_and_only_within_a_sweep(ray_cluster, set_slope, runs):
    assert os.environ["RAY_AUTH_MODE"] == "token"
    space = line(LINE.replace("SLOPE", "2"), curriculum=GRID, sweep={"parallel": 1})
    statuses = [
        sortsweep.tune(space, {"sweep.share_windows": share}, name=name, runs=runs)
        for name, share in (("shared", True), ("apart", False), ("again", True))
    ]
    assert [status["compute"]["windows_trained"] for status in statuses] == [5, 6, 5]
    shared, apart, _ = ([trial["metrics"]["loss"] for trial in status["trials"]] for status in statuses)
    np.testing.assert_array_equal(sorted(shared), sorted(apart))
