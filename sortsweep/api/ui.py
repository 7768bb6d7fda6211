"""`ui`: MLflow's UI, with links to a sweep."""

from collections.abc import Callable

from sortsweep.errors import BadInput, SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import UiResult
from sortsweep.runner.publishing import current_attachments, publish
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.tracking.recorder import read_ids
from sortsweep.tracking.ui import HOST, free_port, links, serve_runs
from sortsweep.tracking.view import PARENT
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state


@restore_process_state()
def ui(
    ready: Callable[[UiResult], None],
    sweep: StrPath | None = None,
    *,
    port: int = 5000,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> None:
    """Serve until interrupted. `ready` gets the address and the links once they work."""
    runs_folder = RunsFolder.at(runs)
    folder = SweepFolder.find(runs_folder, sweep) if sweep else next(iter(SweepFolder.all(runs_folder)), None)
    elsewhere = read_ids(folder.path).uri if folder else None
    if folder and not folder.is_running() and (elsewhere is None or elsewhere.startswith("http")):
        # Its runs may be older than this version's pages, or gone with a lost database.
        publish(folder, runs_folder, None, listener or Listener(), lambda: current_attachments(folder, runs_folder))
    if elsewhere and elsewhere.startswith("http"):
        ready(_addresses(elsewhere, folder))
        return
    if elsewhere:
        raise BadInput(f"this sweep is logged to {elsewhere}. Run `mlflow server --backend-store-uri` on that")
    if folder is None and not runs_folder.database.exists():
        raise BadInput(f"nothing has been run in {runs_folder.root}. Run `sortsweep tune` first, or pass --runs")
    port = free_port(port)
    with serve_runs(runs_folder, port) as server:
        ready({**_addresses(f"http://{HOST}:{port}", folder), "serving": True, "port": port})
        server.wait()
    raise SortsweepError(f"MLflow's server stopped. Its log is {runs_folder.root / 'ui.log'}")


def _addresses(url: str, folder: SweepFolder | None) -> UiResult:
    if folder is None or (ids := read_ids(folder.path)).experiment is None:
        return {"url": url, "sweep": None, "links": {}, "serving": False}
    trials = folder.trials()
    winner = folder.winner(trials)
    best = (ids.runs[str(winner.number)], len(winner.windows)) if winner and str(winner.number) in ids.runs else None
    with Study(folder.path) as study:
        found = links(url, ids.experiment, study.uid, ids.runs.get(PARENT), best)
    if all(trial.state == "complete" for trial in trials):
        del found["unfinished"]
    return {"url": url, "sweep": folder.name, "links": found, "serving": False}
