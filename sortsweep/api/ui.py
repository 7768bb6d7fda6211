"""`ui`: serve MLflow's UI, with links to a sweep's pages. Only the command line uses this function."""

from collections.abc import Callable
from typing import NotRequired, TypedDict

from sortsweep.errors import BadInput, SortsweepError
from sortsweep.listener import Listener
from sortsweep.runner.publishing import current_attachments, publish
from sortsweep.search.ranking import best_trial
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.tracking.recorder import read_ids
from sortsweep.tracking.ui import HOST, free_port, links, serve_runs
from sortsweep.tracking.view import PARENT
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state


class UiResult(TypedDict):
    """The addresses that `ui` prints."""

    url: str
    sweep: str | None
    """The name of the sweep to which the links lead."""
    links: dict[str, str]
    """The URL of each of the sweep's pages in MLflow, by the page's name."""
    serving: bool
    """Whether the command serves the UI itself. It does not if the sweep is logged to a tracking server."""
    port: NotRequired[int]
    """Present if `serving` is true."""


@restore_process_state()
def ui(
    ready: Callable[[UiResult], None],
    sweep: StrPath | None = None,
    *,
    port: int = 5000,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> None:
    """Bring a sweep's MLflow runs up to date, and serve MLflow's UI until interrupted.

    If the sweep was logged to a tracking server, nothing is served. The links lead to that server, and the function
    returns as soon as it has called `ready`.

    Args:
        ready: Called once with the UI's `url` and the sweep's `links`, as soon as they work.
        sweep: The name or file of the sweep to link to. The default is the sweep that was launched last.
        port: The port to serve on. If it is busy, the next free one is used.
        runs: The runs folder.
        listener: Receives warnings. By default, they go to the `sortsweep` logger.

    Raises:
        BadInput: There is nothing to show, or the sweep was logged to a database outside the runs folder.
        SortsweepError: MLflow's server stopped.
    """
    listener = listener or Listener()
    runs_folder = RunsFolder.at(runs)
    folder = _choose_sweep(runs_folder, sweep)
    if folder is None:
        if not runs_folder.database.exists():
            raise BadInput(f"nothing has been run in {runs_folder.root}. Run `sortsweep tune` first, or pass --runs")
    else:
        tracking_uri = read_ids(folder.path).uri  # None stands for the runs folder's database.
        if tracking_uri and not tracking_uri.startswith("http"):
            raise BadInput(
                f"this sweep is logged to {tracking_uri}. Run `mlflow server --backend-store-uri` with that URI"
            )
        _update_mlflow(folder, runs_folder, listener)
        if tracking_uri:
            ready(_result_with_links(tracking_uri, folder))
            return

    port = free_port(port)
    with serve_runs(runs_folder, port) as server:
        result = _result_with_links(f"http://{HOST}:{port}", folder)
        ready({**result, "serving": True, "port": port})
        server.wait()
    raise SortsweepError(f"MLflow's server stopped. Its log is {runs_folder.root / 'ui.log'}")


def _choose_sweep(runs: RunsFolder, sweep: StrPath | None) -> SweepFolder | None:
    if sweep:
        return SweepFolder.find(runs, sweep)
    newest_first = SweepFolder.all(runs)
    return newest_first[0] if newest_first else None


def _update_mlflow(folder: SweepFolder, runs: RunsFolder, listener: Listener) -> None:
    """Log what MLflow lacks. An older version may have logged the sweep, or the database may have been lost."""
    if not folder.is_running():  # A running sweep keeps MLflow up to date itself.
        publish(folder, runs, None, listener, lambda: current_attachments(folder, runs))


def _result_with_links(url: str, folder: SweepFolder | None) -> UiResult:
    """The links to the sweep's pages in the UI at `url`. A sweep that was never logged has none."""
    without_links: UiResult = {"url": url, "sweep": None, "links": {}, "serving": False}
    if folder is None:
        return without_links
    ids = read_ids(folder.path)
    if ids.experiment is None:
        return without_links

    trials = folder.trials()
    winner = best_trial(trials, folder.space.sweep.objectives)
    winner_run = None
    if winner is not None and str(winner.number) in ids.runs and winner.windows[-1].has_picture:
        winner_run = ids.runs[str(winner.number)]
    with Study(folder.path) as study:
        sweep_links = links(url, ids.experiment, study.uid, ids.runs.get(PARENT), winner_run)
    if not folder.is_running():
        del sweep_links["live"]
        if all(trial.state == "complete" for trial in trials):
            del sweep_links["unfinished"]
    return {"url": url, "sweep": folder.name, "links": sweep_links, "serving": False}
