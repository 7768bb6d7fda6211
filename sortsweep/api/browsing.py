"""`ui`: MLflow's UI, with links to a sweep."""

from collections.abc import Callable
from typing import Any

from sortsweep.errors import BadInput, SortsweepError
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.sweep.folder import SweepFolder
from sortsweep.sweep.study import Study
from sortsweep.tracking import ui
from sortsweep.tracking.recorder import read_ids


def browse(
    ready: Callable[[dict[str, Any]], None],
    sweep: StrPath | None = None,
    *,
    port: int = 5000,
    runs: StrPath = DEFAULT_RUNS,
) -> None:
    """Serve until interrupted. `ready` gets the address and the links once they work."""
    runs_folder = RunsFolder.at(runs)
    folder = SweepFolder.find(runs_folder, sweep) if sweep else next(iter(SweepFolder.all(runs_folder)), None)
    elsewhere = read_ids(folder.path)["uri"] if folder else None
    if elsewhere and elsewhere.startswith("http"):
        ready(_addresses(elsewhere, folder) | {"serving": False})
        return
    if elsewhere:
        raise BadInput(f"this sweep is logged to {elsewhere}. Run `mlflow server --backend-store-uri` on that")
    if folder is None and not runs_folder.database.exists():
        raise BadInput(f"nothing has been run in {runs_folder.root}. Run `sortsweep tune` first, or pass --runs")
    port = ui.free_port(port)
    with ui.serve_runs(runs_folder, port) as server:
        ready(_addresses(f"http://{ui.HOST}:{port}", folder) | {"serving": True, "port": port})
        server.wait()
    raise SortsweepError(f"MLflow's server stopped. Its log is {runs_folder.root / 'ui.log'}")


def _addresses(url: str, folder: SweepFolder | None) -> dict[str, Any]:
    if folder is None or (ids := read_ids(folder.path))["experiment"] is None:
        return {"url": url, "sweep": None, "links": {}}
    with Study(folder.path) as study:
        winner, _ = folder.winner(list(study.trials.values()))
    objective = folder.space.sweep.score
    best_run = ids["runs"].get(str(winner.number)) if winner else None
    return {
        "url": url,
        "sweep": folder.name,
        "links": ui.links(url, ids["experiment"], study.uid, objective, best_run),
    }
