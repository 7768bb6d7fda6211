"""The runs folder that each release wrote can still be read, resumed and extended.

Each has a finished and confirmed sweep, an interrupted sweep and a model. Since 3c1c7a7, it also has a sweep with a
branch trial and further seeds.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from driving import cli, space_file, states
from released import record
from released.record import ARRAY, BASE, BRANCHED, FINISHED, RELEASES
from support import trained

import sortsweep
from benchmarks import audit
from sortsweep.config.loading import load_space
from sortsweep.loop import Observer
from sortsweep.store.version import TRAINING_VERSION
from sortsweep.store.windows import FolderStore, read_arrays
from sortsweep.tracking.database import open_database
from sortsweep.trainer.runtime import choose_runtime
from sortsweep.utils.folders import RunsFolder

INTERRUPTED_STATES = {"68a7518": ["running"], "3c1c7a7": ["complete", "running"]}
OTHER_SWEEPS = {"68a7518": ["finished"], "3c1c7a7": ["branched", "finished"]}
"""The sweeps beside the interrupted one."""

each_release = pytest.mark.parametrize("release", RELEASES)
each_release_later_ones_slow = pytest.mark.parametrize(
    "release", [RELEASES[0], *(pytest.param(release, marks=pytest.mark.slow) for release in RELEASES[1:])]
)


@pytest.fixture
def old_runs(release, tmp_path):
    return record.unpack_runs(release, tmp_path)


@pytest.fixture
def stored(release):
    """What the release's own functions returned for its runs folder."""
    return record.read(release, "stored")


def contains(current, old):
    """Return whether all of `old` is in `current`, which may have more fields."""
    if isinstance(old, dict):
        return all(key in current and contains(current[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(current) == len(old) and all(map(contains, current, old))
    return current == old


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


@each_release
def test_the_folder_holds_no_path_of_a_real_machine(old_runs):
    content = b"".join(path.read_bytes() for path in old_runs.rglob("*") if path.is_file())
    assert set(re.findall(rb"file://(/\w+/\w+)", content)) == {b"/srv/example"}
    assert not re.search(rb"/(home|root|tmp|Users)/", content)


@each_release
def test_status_and_best_are_what_they_were(release, old_runs, stored):
    status = sortsweep.status("finished", runs=old_runs)
    assert contains(status, stored["status of a sweep"] | {"folder": str(old_runs / "sweeps/finished")})
    assert states(status) == ["complete"] * 3 + ["pruned"]
    assert status["confirmed"] is True
    assert contains(sortsweep.best("finished", runs=old_runs), without(stored["best"], "yaml"))
    assert states(sortsweep.status("interrupted", runs=old_runs)) == INTERRUPTED_STATES[release]
    audit.check_mlflow(old_runs, "finished")


@each_release
def test_the_report_has_the_confirmation_and_the_maps(old_runs, stored):
    report = sortsweep.report("finished", runs=old_runs)
    page = Path(report["report"]).read_text()
    assert report["attached"]
    assert f"{stored['confirm']['candidates'][0]['mean']:.4f}" in page
    assert 'class="maps"' in page


@each_release_later_ones_slow
def test_the_finished_sweep_is_extended(ray_cluster, old_runs, stored):
    status = sortsweep.tune(BASE, FINISHED, trials=5, runs=old_runs)
    assert contains(status["trials"][:4], stored["status of a sweep"]["trials"])
    assert status["trials"][4]["params"] == {"training.lr": 0.03}
    assert status["trials"][4]["state"] in ("complete", "pruned")
    audit.check_mlflow(old_runs, "finished")


@pytest.mark.parametrize("release", ["68a7518"])
def test_a_sweep_interrupted_under_older_training_code_is_trained_again(ray_cluster, old_runs):
    status = sortsweep.tune(old_runs / "sweeps/interrupted/space.yaml", runs=old_runs)
    assert states(status) == ["complete"]
    audit.check_mlflow(old_runs, "interrupted")
    audit.check_scores(old_runs, "interrupted")


class StepRecorder(Observer):
    heartbeat_seconds = 0

    def __init__(self):
        self.steps = []

    def heartbeat(self, steps):
        self.steps.append(steps)
        return True


@pytest.mark.parametrize("release", ["3c1c7a7"])
def test_an_interrupted_sweep_keeps_its_trials_and_resumes_its_windows(ray_cluster, old_runs, stored, tmp_path):
    space_path = old_runs / "sweeps/interrupted/space.yaml"
    finished_trial, unfinished_trial = stored["status of the interrupted sweep"]["trials"]
    old_windows = audit.finished_windows(old_runs)
    store_copy = FolderStore(shutil.copytree(old_runs / "windows", tmp_path / "windows"))
    [partial_file] = old_runs.glob("windows/*/*.partial")

    status = sortsweep.tune(space_path, runs=old_runs)
    assert states(status) == ["complete", "complete"]
    assert contains(status["trials"][0], finished_trial)
    assert status["trials"][1]["params"] == unfinished_trial["params"]
    audit.check_mlflow(old_runs, "interrupted")

    recipe = load_space(space_path).recipe_at(unfinished_trial["params"])
    if TRAINING_VERSION != 1 or choose_runtime(recipe, "cpu").identity() != stored["train"]["runtime"]:
        pytest.skip("The sweep resumed. Its windows are not reused, since torch or TRAINING_VERSION has changed")

    # No stored window was trained again, and the only new one is the window that was interrupted.
    windows = audit.finished_windows(old_runs)
    assert windows.items() >= old_windows.items()
    assert windows.keys() - old_windows.keys() == {f"{partial_file.stem}.record"}
    assert not partial_file.exists()

    # The trial scores what a training scores that starts at the saved step. A training from scratch would do as a
    # reference only on the make of CPU that the release was recorded on.
    saved_step = read_arrays(store_copy, partial_file.stem, "partial")["progress/step"][0]
    observer = StepRecorder()
    resumed = trained(recipe, store_copy, observer=observer)
    assert saved_step > 0
    assert observer.steps[0] == resumed.results[0].steps + saved_step + 1
    assert status["trials"][1]["metrics"] == resumed.results[-1].metrics


@pytest.mark.parametrize("release", ["3c1c7a7"])
def test_branches_and_further_seeds_are_what_they_were(old_runs, stored):
    status = sortsweep.status("branched", windows=True, runs=old_runs)
    assert contains(status, without(stored["status of the branched sweep"], "folder"))
    assert status["trials"][1]["branch"]["trial"] == 0
    assert max(len(trial["seeds"]) for trial in status["trials"]) == 2
    audit.check_mlflow(old_runs, "branched")

    comparison = sortsweep.compare("finished", "branched:1", "model", runs=old_runs)
    assert contains(comparison, without(stored["compare"], "plot"))


@pytest.mark.slow
@pytest.mark.parametrize("release", ["3c1c7a7"])
def test_the_branched_sweep_is_extended(ray_cluster, old_runs, stored):
    old_trials = stored["status of the branched sweep"]["trials"]
    status = sortsweep.tune(BASE, BRANCHED, trials=3, runs=old_runs)
    assert states(status) == ["complete"] * 3
    assert contains(status["trials"][:2], old_trials)
    assert status["trials"][2]["branch"] is not None
    audit.check_mlflow(old_runs, "branched")


@each_release_later_ones_slow
def test_a_new_space_under_an_old_sweeps_name_gets_two_commands_that_work(old_runs, tmp_path):
    path = space_file(tmp_path / "finished.yaml", {})
    _, refusal = cli("tune", path, "--set", "training.optimizer=soap", "--runs", old_runs, status=2)
    commands = [shlex.split(line)[1:] for line in refusal.splitlines() if line.startswith("  sortsweep tune")]
    continue_old, start_new = commands

    output, _ = cli(*continue_old, "--json")
    assert json.loads(output)["counts"]["pruned"] == 1

    output, _ = cli(*start_new, "--json")
    started = json.loads(output)
    assert started["name"] == "finished-2"
    assert states(started) == ["complete"]
    assert sortsweep.best("finished-2", runs=old_runs)["recipe"]["training"]["optimizer"] == "soap"


@each_release
def test_the_model_sorts_and_scores_as_it_did(old_runs, stored, tmp_path):
    import mlflow

    model = old_runs / "trained/model"
    np.save(tmp_path / "in.npy", ARRAY)
    sortsweep.sort(model, tmp_path / "in.npy", tmp_path / "out.npy")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), stored["sorted"], atol=1e-4)
    assert sortsweep.evaluate(model)["test"] == pytest.approx(stored["train"]["test"], abs=2e-3)

    mlflow.set_tracking_uri(open_database(RunsFolder.at(old_runs)))
    logged = mlflow.pyfunc.load_model(stored["train"]["mlflow_model_uri"])
    np.testing.assert_allclose(logged.predict(ARRAY), stored["sorted"], atol=1e-4)


@each_release
def test_cleaning_keeps_the_results(old_runs, stored):
    assert sortsweep.clean(runs=old_runs)["windows_freed"] > 0
    assert contains(sortsweep.status("finished", runs=old_runs)["trials"], stored["status of a sweep"]["trials"])
    assert sortsweep.clean("interrupted", runs=old_runs)["deleted_sweep"] == "interrupted"


@each_release
@pytest.mark.parametrize("damaged", ["study.db", "space.yaml"])
def test_one_unreadable_sweep_does_not_break_the_others(release, old_runs, damaged):
    (old_runs / "sweeps/interrupted" / damaged).write_text("[")
    listed = sortsweep.status(runs=old_runs)
    assert sorted(sweep["name"] for sweep in listed["sweeps"]) == OTHER_SWEEPS[release]
    assert damaged in listed["unreadable"]["interrupted"]

    cleaned = sortsweep.clean(runs=old_runs)
    assert cleaned["windows_freed"] > 0
    assert list(cleaned["unreadable"]) == ["interrupted"]
    # The partial window stays, because it may be the damaged sweep's.
    assert any(old_runs.glob("windows/*/*.partial"))

    sortsweep.clean("interrupted", runs=old_runs)
    assert sortsweep.status(runs=old_runs)["unreadable"] == {}
