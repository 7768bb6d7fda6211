"""Logging to a real MLflow database: choosing it, surviving kills and refusals, and keeping passwords out."""

import itertools
import logging
import shutil
import site
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import replace

import pytest
from mlflow import MlflowClient
from support import TINY, Heard, tiny, trained

import sortsweep
from sortsweep.errors import BadInput, SortsweepError, without_password
from sortsweep.store.windows import FolderStore
from sortsweep.tracking.database import open_database, resolve_tracking_uri
from sortsweep.tracking.experiment import Experiment
from sortsweep.tracking.recorder import Destination, Outcome, track
from sortsweep.tracking.view import RunView
from sortsweep.utils.files import sqlite_uri
from sortsweep.utils.folders import RunsFolder


class Killed(BaseException):
    """Stands for kill -9, so no `except Exception` catches it."""


class DyingClient:
    """The real client, which raises `Killed` after a number of calls."""

    def __init__(self, client, calls):
        self.client = client
        self.calls_left = calls

    def __getattr__(self, name):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise Killed
        return getattr(self.client, name)


def test_naming_the_runs_folders_own_database_changes_nothing(runs, monkeypatch):
    folder = RunsFolder.at(runs)
    monkeypatch.chdir(runs)
    for uri in (sqlite_uri(folder.database), "sqlite:///mlflow.db"):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert resolve_tracking_uri(None, folder) is None
    assert resolve_tracking_uri("sqlite:///other.db", folder) == "sqlite:///other.db"


def test_another_database_gets_its_pictures_in_the_runs_folder(runs, tmp_path):
    folder = RunsFolder.at(tmp_path / "mine")
    experiment = Experiment(folder, open_database(RunsFolder.at(runs)), "elsewhere", "group")
    assert experiment.client.get_experiment(experiment.id).artifact_location.startswith(folder.artifacts.as_uri())


def test_a_kill_between_any_two_calls_doubles_nothing(runs):
    folder = RunsFolder.at(runs)
    run = trained(tiny(), FolderStore(folder.windows))
    view = RunView("0", "trial", "complete", tiny(), untrained_key=run.keys[0], windows=run.results)
    for calls in itertools.count():
        first = Experiment(folder, None, f"cut after {calls}", "group")
        first.client = DyingClient(first.client, calls)
        try:
            first.show(view)
            break
        except Killed:
            second = Experiment(folder, None, f"cut after {calls}", "group")
        run_id = second.show(view)
        client = second.client
        assert [logged.info.status for logged in client.search_runs([second.id])] == ["FINISHED"]
        assert sorted(row.step for row in client.get_metric_history(run_id, "window/lr")) == [1, 2, 3]
        assert len(client.list_artifacts(run_id, "images")) == 2 * 4
        assert client.get_run(run_id).data.tags["recipe.model.width"] == "8"
    assert calls > 8


@pytest.mark.parametrize("uri", ["https://me:p@ss@host/x", "https://me@host/x", "https://host/x"])
def test_no_password_is_shown_or_stored(uri):
    assert without_password(uri) == "https://host/x"


@pytest.mark.parametrize("uri", ["nosuch://me:hunter2@127.0.0.1/x", "nosuch://127.0.0.1/x?user=me&password=hunter2"])
def test_no_password_reaches_a_log(runs, caplog, uri):
    heard = Heard()
    with caplog.at_level(logging.INFO):
        sortsweep.train(TINY, tracking_uri=uri, runs=runs, listener=heard)
    assert "nosuch://" in caplog.text
    assert "nosuch://" in heard.text
    assert "hunter2" not in caplog.text + heard.text


@pytest.mark.parametrize(
    ("uri", "advice"),
    [
        ("https://me:hun/ter2@host", "%2F"),
        ("https://me:h@un/ter2@host", "%2F"),
        ("file:./mlruns", "sqlite:///"),
        ("mlruns", "no longer takes a file store"),
    ],
)
def test_a_uri_that_cannot_work_is_refused(runs, uri, advice):
    with pytest.raises(BadInput, match=advice) as refusal:
        resolve_tracking_uri(uri, RunsFolder.at(runs))
    assert "ter2" not in str(refusal.value)


def test_scores_are_logged_where_files_cannot_be_and_the_files_follow(runs, tmp_path):
    client = MlflowClient(open_database(RunsFolder.at(runs)))
    heard = Heard()
    (tmp_path / "bucket").touch()  # Nothing can be written beneath a file.
    client.create_experiment("sortsweep/train", (tmp_path / "bucket/root").as_uri())
    run_id = sortsweep.train(TINY, runs=runs, listener=heard)["mlflow_run_id"]
    assert heard.text.count("no heatmaps or other files") == 1
    assert "bucket/root" in heard.text
    assert client.get_run(run_id).info.status == "FINISHED"
    assert len(client.get_metric_history(run_id, "window/lr")) == 3
    assert "test/accuracy" in client.get_run(run_id).data.metrics

    (tmp_path / "bucket").unlink()
    assert sortsweep.train(TINY, runs=runs)["mlflow_model_uri"]
    assert len(client.list_artifacts(run_id, "images")) == 8
    assert len(client.get_metric_history(run_id, "window/lr")) == 3
    assert "sortsweep.files_missing" not in client.get_run(run_id).data.tags


def test_a_run_that_mlflow_refuses_holds_up_no_other(runs):
    folder = RunsFolder.at(runs)
    heard = Heard()
    view = RunView("0", "odd", "complete", tiny(), params={"not a [key]": 1}, windows=trained(tiny()).results)
    with track(Destination(folder, None, "both", "group", runs), heard) as recorder:
        recorder.show(view)
        recorder.show(replace(view, id="1", name="plain", params={}))
    assert heard.text.startswith("Cannot log odd to MLflow")
    assert len(MlflowClient(open_database(folder)).get_metric_history(recorder.run_ids["1"], "window/lr")) == 3


@pytest.mark.parametrize(
    ("error", "work_remains", "expected", "status"),
    [
        (None, False, Outcome("complete"), "FINISHED"),
        (None, True, Outcome("interrupted"), "KILLED"),
        (KeyboardInterrupt(), False, Outcome("interrupted"), "KILLED"),
        (SortsweepError("it broke"), False, Outcome("failed", "it broke"), "FAILED"),
    ],
)
def test_the_end_of_a_tracked_block_decides_its_final_state_and_tasks(runs, error, work_remains, expected, status):
    folder = RunsFolder.at(runs)
    tasks_run = []
    tracking = track(
        Destination(folder, None, "endings", "group", runs),
        Heard(),
        final_views=lambda outcome: [RunView("0", "job", outcome.state, reason=outcome.reason)],
        final_tasks=[tasks_run.append],
        in_a_hurry=lambda outcome: outcome.state == "interrupted",
    )
    with suppress(KeyboardInterrupt, SortsweepError), tracking as recorder:
        recorder.work_remains = work_remains
        if error:
            raise error
    run = MlflowClient(open_database(folder)).get_run(recorder.run_ids["0"])
    assert run.info.status == status
    assert Outcome(run.data.tags["sortsweep.state"], run.data.tags.get("sortsweep.reason")) == expected
    assert len(tasks_run) == (0 if expected.state == "interrupted" else 1)


def test_a_tracking_uri_waits_for_home_and_is_still_logged_to_if_ray_never_starts(runs):
    folder = RunsFolder.at(runs)
    destination = Destination(folder, open_database(folder), "waiting", "group", runs)
    first_views = [RunView("0", "job", "running")]
    with track(destination, Heard(), first_views=first_views, home_restored=threading.Event()) as recorder:
        time.sleep(2)
        assert MlflowClient(destination.uri).get_experiment_by_name("waiting") is None
    assert list(recorder.run_ids) == ["0"]


@pytest.mark.thorough
def test_an_older_mlflows_database_is_backed_up_and_migrated(tmp_path):
    import sqlalchemy
    from alembic import command
    from alembic.script import ScriptDirectory
    from mlflow.store.db import utils
    from mlflow.store.tracking.dbmodels.initial_models import Base

    folder = RunsFolder.at(tmp_path)
    heard = Heard()
    config = utils._get_alembic_config(sqlite_uri(folder.database))
    older = list(ScriptDirectory.from_config(config).walk_revisions())[3].revision
    Base.metadata.create_all(sqlalchemy.create_engine(sqlite_uri(folder.database)))
    command.upgrade(config, older)
    with closing(sqlite3.connect(folder.database)) as database, database:
        database.execute("INSERT INTO experiments (name, lifecycle_stage) VALUES ('mine', 'active')")
    assert MlflowClient(open_database(folder, heard.warn)).get_experiment_by_name("mine")
    assert f"kept as mlflow.{older}.db" in heard.text
    with closing(sqlite3.connect(tmp_path / f"mlflow.{older}.db")) as backup:
        assert backup.execute("SELECT * FROM alembic_version").fetchall() == [(older,)]

    with closing(sqlite3.connect(folder.database)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'fffff'")
    newer = folder.database.read_bytes()
    with pytest.raises(SortsweepError, match="If a newer MLflow wrote it"):
        open_database(folder)
    assert folder.database.read_bytes() == newer


@pytest.mark.thorough
def test_a_logged_model_loads_where_sortsweep_is_not_installed(runs, tmp_path):
    sortsweep.train(TINY, runs=runs)
    model = shutil.copytree(next(runs.rglob("MLmodel")).parent, tmp_path / "model")
    assert "sortsweep" not in (model / "requirements.txt").read_text()
    code = f"""
import importlib.util, sys
sys.path += {site.getsitepackages()}
assert not getattr(importlib.util.find_spec("sortsweep"), "origin", None)
import mlflow.pyfunc
print(mlflow.pyfunc.load_model("model").predict([[1.0] * 3] * 4).shape)
"""
    assert subprocess.check_output([sys.executable, "-I", "-S", "-c", code], cwd=tmp_path, text=True) == "(4, 3)\n"
