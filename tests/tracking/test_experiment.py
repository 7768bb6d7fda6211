import itertools

import pytest
from support import tiny, trained

from sortsweep.folders import RunsFolder
from sortsweep.store.sqlite import sqlite_uri
from sortsweep.store.windows import FolderStore
from sortsweep.tracking.database import chosen_uri, open_database, without_password
from sortsweep.tracking.experiment import Experiment
from sortsweep.tracking.view import RunView


class Killed(BaseException):
    pass


class Mortal:
    """The real client, which is cut off after some calls."""

    def __init__(self, client, calls):
        self.client, self.calls = client, calls

    def __getattr__(self, name):
        self.calls -= 1
        if self.calls < 0:
            raise Killed
        return getattr(self.client, name)


def test_naming_the_runs_folders_own_database_changes_nothing(runs, monkeypatch):
    folder = RunsFolder.at(runs)
    monkeypatch.chdir(runs)
    for uri in (sqlite_uri(folder.database), "sqlite:///mlflow.db"):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert chosen_uri(None, folder) is None
    assert chosen_uri("sqlite:///other.db", folder) == "sqlite:///other.db"


def test_another_database_gets_its_pictures_in_the_runs_folder(runs, tmp_path):
    folder = RunsFolder.at(tmp_path / "mine")
    experiment = Experiment(folder, open_database(RunsFolder.at(runs)), "elsewhere", "group")
    assert experiment.client.get_experiment(experiment.id).artifact_location.startswith(folder.artifacts.as_uri())


def test_a_kill_between_any_two_calls_doubles_nothing(runs):
    folder = RunsFolder.at(runs)
    run = trained(tiny(), FolderStore(folder.windows))
    view = RunView("0", "trial", "complete", tiny(), {}, run.keys[0], run.results)
    for calls in itertools.count():
        first = Experiment(folder, None, f"cut after {calls}", "group")
        first.client = Mortal(first.client, calls)
        try:
            first.show(view)
            break
        except Killed:
            second = Experiment(folder, None, f"cut after {calls}", "group")
        run_id, client = second.show(view), second.client
        assert [found.info.status for found in client.search_runs([second.id])] == ["FINISHED"]
        assert sorted(row.step for row in client.get_metric_history(run_id, "window/lr")) == [1, 2, 3]
        assert len(client.list_artifacts(run_id, "images")) == 2 * 4
        assert client.get_run(run_id).data.tags["recipe.model.width"] == "8"
    assert calls > 8


@pytest.mark.parametrize("uri", ["https://me:p@ss@host/x", "https://me@host/x", "https://host/x"])
def test_no_password_is_shown_or_stored(uri):
    assert without_password(uri) == "https://host/x"
