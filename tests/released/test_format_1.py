"""The runs folder that each release wrote can still be read, resumed and extended.

Each has a finished and confirmed sweep, an interrupted sweep and a model. Since 3c1c7a7, it also has a sweep with a
branch trial and further seeds. Since fb40ac1, it has a sweep and a model for each kind of a user's own code.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from driving import cli, space_file, states
from mlflow import MlflowClient
from released import record
from released.record import ARRAY, BASE, BRANCHED, FINISHED, RELEASES, ROWS
from support import Heard, trained

import sortsweep
from benchmarks import audit
from sortsweep.api.ui import _result_with_links, _update_mlflow
from sortsweep.config.loading import load_space
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.loop import Observer
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.store.version import TRAINING_VERSION
from sortsweep.store.windows import FolderStore, read_arrays
from sortsweep.tracking.database import open_database
from sortsweep.trainer.runtime import choose_runtime
from sortsweep.utils.folders import RunsFolder

REWORDED = ("schedule", "verdict", "notes")
INTERRUPTED_STATES = {"68a7518": ["running"], "3c1c7a7": ["complete", "running"], "fb40ac1": ["complete", "complete"]}
"""The sweep that fb40ac1 recorded as `interrupted` ran to its end."""
OWN_CODE = ["dials", "lambda", "notebook"]
OTHER_SWEEPS = {
    "68a7518": ["finished"],
    "3c1c7a7": ["branched", "finished"],
    "fb40ac1": sorted(["branched", "finished", *OWN_CODE]),
}
"""The sweeps beside the interrupted one."""
REMOVED_FROM_A_WINDOW = ("lambda", "window_accuracy", "window_error")

since_3c1c7a7 = pytest.mark.parametrize("release", RELEASES[1:])
since_fb40ac1 = pytest.mark.parametrize("release", RELEASES[2:])
each_own_code = pytest.mark.parametrize("name", OWN_CODE)
each_release = pytest.mark.parametrize("release", RELEASES)
each_release_later_ones_slow = pytest.mark.parametrize(
    "release", [RELEASES[0], *(pytest.param(release, marks=pytest.mark.slow) for release in RELEASES[1:])]
)


@pytest.fixture
def old_runs(release, tmp_path):
    return record.unpack_runs(release, tmp_path)


@pytest.fixture
def stored(release):
    """What the release's own functions returned for its runs folder, without the fields that were removed since."""
    return without_removed_fields(record.read(release, "stored"))


def without_removed_fields(old, field=None):
    """`field` is the name under which `old` stands."""
    if isinstance(old, list):
        return [without_removed_fields(item, field) for item in old]
    if not isinstance(old, dict):
        return old
    removed = {"windows": REMOVED_FROM_A_WINDOW, "branch": ("outside",), "summary": REWORDED}.get(field, ())
    if field == "entries" and old["seeds"] == 2:
        removed = ("interval",)
    return {key: without_removed_fields(value, key) for key, value in old.items() if key not in removed}


def differences(current, old, path=""):
    """Return each place at which `current` lacks what `old` has. `current` may have more fields."""
    if isinstance(old, dict) and isinstance(current, dict):
        parts = [(key, current.get(key, "(missing)"), value) for key, value in old.items()]
    elif isinstance(old, list) and isinstance(current, list) and len(current) == len(old):
        parts = zip(range(len(old)), current, old, strict=True)
    else:
        return [] if current == old else [f"{path} is {current!r}, and was {old!r}"]
    return [found for key, new_part, old_part in parts for found in differences(new_part, old_part, f"{path}/{key}")]


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


@each_release
def test_the_folder_holds_no_path_of_a_real_machine(old_runs):
    content = b"".join(path.read_bytes() for path in old_runs.rglob("*") if path.is_file())
    assert set(re.findall(rb"file://(/\w+/\w+)", content)) == {b"/srv/example"}
    # A logged model holds the release's source, which names NVIDIA's default folder.
    assert not re.search(rb"/(home|root|tmp|Users)/(?!nvidia-mps)", content)


@each_release
def test_status_and_best_are_what_they_were(release, old_runs, stored):
    status = sortsweep.status("finished", runs=old_runs)
    assert not differences(status, stored["status of a sweep"] | {"folder": str(old_runs / "sweeps/finished")})
    assert states(status) == ["complete"] * 3 + ["pruned"]
    assert status["confirmed"] is True
    assert not differences(sortsweep.best("finished", runs=old_runs), without(stored["best"], "yaml"))
    assert states(sortsweep.status("interrupted", runs=old_runs)) == INTERRUPTED_STATES[release]
    audit.check_mlflow(old_runs, "finished")


@each_release
def test_the_report_has_the_confirmation_and_the_maps(old_runs, stored):
    report = sortsweep.report("finished", runs=old_runs)
    page = Path(report["report"]).read_text()
    assert report["attached"]
    assert f"{stored['confirm']['candidates'][0]['mean']:.4f}" in page
    assert 'class="maps"' in page


@each_release
@pytest.mark.parametrize("database", ["kept", "lost"])
@pytest.mark.thorough
def test_every_sweep_is_published_for_the_ui_with_its_report(release, old_runs, empty_runs, database):
    runs = RunsFolder.at(old_runs)
    if database == "lost":
        shutil.rmtree(old_runs / "artifacts")
        shutil.copy(empty_runs / "mlflow.db", runs.database)
    client = MlflowClient(open_database(runs))
    for name in OTHER_SWEEPS[release]:
        status = sortsweep.status(name, runs=old_runs)
        folder = SweepFolder.find(runs, name)
        listener = Heard()
        _update_mlflow(folder, runs, listener)

        published = sortsweep.status(name, runs=old_runs)
        assert (published["mlflow_run_id"] == status["mlflow_run_id"]) == (database == "kept"), listener.text
        winner = published["trials"][published["best"]]
        logged = client.get_run(winner["mlflow_run_id"]).data.metrics
        metric = folder.space.sweep.main_objective.metric
        assert logged[f"target/{metric}"] == winner["seeds"][0]["metrics"][metric], name
        assert len(client.list_artifacts(winner["mlflow_run_id"], "heatmaps")) == 2 * winner["windows_planned"], name
        assert "report.html" in [file.path for file in client.list_artifacts(published["mlflow_run_id"])], name
        links = _result_with_links("", folder)["links"]
        assert any(winner["mlflow_run_id"] in link for link in links.values()), name
        assert 'class="maps"' in Path(sortsweep.report(name, runs=old_runs)["report"]).read_text(), name


@since_fb40ac1
@each_own_code
def test_status_and_best_of_a_users_code_are_what_they_were(old_runs, stored, name):
    # The paths of the folder, and of the files that it holds, follow it to where it has moved.
    old = json.loads(json.dumps(stored["own code"][name]).replace("/srv/example/runs", str(old_runs)))
    assert not differences(sortsweep.status(name, runs=old_runs), old["status"])
    assert not differences(sortsweep.best(name, runs=old_runs), without(old["best"], "yaml"))


@since_fb40ac1
@each_own_code
def test_a_users_model_predicts_as_it_did_although_its_folder_has_moved(old_runs, stored, name):
    with pytest.raises(BadInput, match=r"allow.factory"):
        sortsweep.load_model(old_runs / "trained" / name)
    model = sortsweep.load_model(old_runs / "trained" / name, allow_factory=True)
    np.testing.assert_allclose(model.predict(ROWS), stored["own code"][name]["prediction"], atol=1e-5)


@since_fb40ac1
@pytest.mark.parametrize("name", ["dials", "notebook"])
def test_the_best_recipe_of_a_users_code_is_trained_again(old_runs, stored, name):
    result = sortsweep.train(old_runs / "sweeps" / name / "best.yaml", name="again", device="cpu", runs=old_runs)
    assert result["metrics"] == pytest.approx(stored["own code"][name]["best"]["metrics"], rel=1e-3)


@since_fb40ac1
@pytest.mark.parametrize("command", ["train", "tune", "confirm"])
def test_training_a_task_that_draws_by_lambda_asks_for_the_upgrade_step(ray_cluster, old_runs, command):
    folder = old_runs / "sweeps/lambda"
    arguments, options = {
        "train": ([folder / "best.yaml"], {"name": "again"}),
        "tune": ([folder / "space.yaml"], {"name": "again"}),
        "confirm": (["lambda"], {"top": 2, "seeds": 3}),
    }[command]
    with pytest.raises(SortsweepError, match=r"draw\(lam, count, generator\).*task\.dials"):
        getattr(sortsweep, command)(*arguments, runs=old_runs, **options)


@each_release_later_ones_slow
def test_the_finished_sweep_is_extended(ray_cluster, old_runs, stored):
    status = sortsweep.tune(BASE, FINISHED, trials=5, runs=old_runs)
    assert not differences(status["trials"][:4], stored["status of a sweep"]["trials"])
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
    assert not differences(status["trials"][0], finished_trial)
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


@since_3c1c7a7
def test_branches_and_further_seeds_are_what_they_were(old_runs, stored):
    status = sortsweep.status("branched", windows=True, runs=old_runs)
    old_status = without(stored["status of the branched sweep"], "folder")
    assert not differences(status, old_status)
    assert status["trials"][1]["branch"]["trial"] == 0
    assert max(len(trial["seeds"]) for trial in status["trials"]) == 2
    audit.check_mlflow(old_runs, "branched")

    branch_curriculum = sortsweep.best("branched", trial=1, runs=old_runs)["recipe"]["curriculum"]
    for key in ("lambdas", "iterations", "lrs"):
        assert branch_curriculum[key] == status["trials"][1]["params"][f"curriculum.{key}"]

    comparison = sortsweep.compare("finished", "branched:1", "model", runs=old_runs)
    assert not differences(comparison, without(stored["compare"], "plot"))


@pytest.mark.parametrize("release", [pytest.param("3c1c7a7", marks=pytest.mark.slow), "fb40ac1"])
def test_the_branched_sweep_is_extended(ray_cluster, old_runs, stored):
    old_trials = stored["status of the branched sweep"]["trials"]
    status = sortsweep.tune(old_runs / "sweeps/branched/space.yaml", trials=3, runs=old_runs)
    assert states(status) == ["complete"] * 3
    assert not differences(status["trials"][:2], old_trials)
    assert status["trials"][2]["branch"] is None
    assert 0.005 <= status["trials"][2]["params"]["training.lr"] <= 0.02
    audit.check_mlflow(old_runs, "branched")

    # The user's own file continues the sweep too, after the upgrade step.
    upgraded = BRANCHED | {"sweep": BRANCHED["sweep"] | {"sampler": "auto"}}
    assert sortsweep.tune(BASE, upgraded, trials=3, runs=old_runs)["trials"] == status["trials"]


@each_release_later_ones_slow
@pytest.mark.thorough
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
    np.testing.assert_allclose(sortsweep.load_model(model).predict(ARRAY), stored["sorted"], atol=1e-4)
    assert sortsweep.evaluate(model)["test"] == pytest.approx(stored["train"]["test"], abs=2e-3)

    mlflow.set_tracking_uri(open_database(RunsFolder.at(old_runs)))
    logged = mlflow.pyfunc.load_model(stored["train"]["mlflow_model_uri"])
    np.testing.assert_allclose(logged.predict(ARRAY), stored["sorted"], atol=1e-4)


@each_release
def test_cleaning_keeps_the_results(old_runs, stored):
    assert sortsweep.clean(runs=old_runs)["windows_freed"] > 0
    assert not differences(sortsweep.status("finished", runs=old_runs)["trials"], stored["status of a sweep"]["trials"])
    assert sortsweep.clean("interrupted", runs=old_runs)["deleted_sweep"] == "interrupted"


@each_release
@pytest.mark.parametrize("damaged", ["study.db", "space.yaml"])
@pytest.mark.thorough
def test_one_unreadable_sweep_does_not_break_the_others(release, old_runs, damaged):
    partial_files = set(old_runs.glob("windows/*/*.partial"))
    assert len(partial_files) == INTERRUPTED_STATES[release].count("running")
    (old_runs / "sweeps/interrupted" / damaged).write_text("[")
    listed = sortsweep.status(runs=old_runs)
    assert sorted(sweep["name"] for sweep in listed["sweeps"]) == OTHER_SWEEPS[release]
    assert damaged in listed["unreadable"]["interrupted"]

    cleaned = sortsweep.clean(runs=old_runs)
    assert cleaned["windows_freed"] > 0
    assert list(cleaned["unreadable"]) == ["interrupted"]
    # The partial window stays, because it may be the damaged sweep's.
    assert set(old_runs.glob("windows/*/*.partial")) == partial_files

    sortsweep.clean("interrupted", runs=old_runs)
    assert sortsweep.status(runs=old_runs)["unreadable"] == {}
