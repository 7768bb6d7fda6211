"""`report`: a sweep as one self-contained HTML page."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from sortsweep import __version__, files
from sortsweep.api.ordering import in_ranking_order
from sortsweep.api.results import sweep_status
from sortsweep.config import words
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.listener import Listener
from sortsweep.plots import sweep as plots
from sortsweep.plots.heatmap import maps_figure
from sortsweep.sweep import figures
from sortsweep.sweep.folder import SweepFolder
from sortsweep.sweep.trial import Trial
from sortsweep.tracking.database import chosen_uri
from sortsweep.training.store import FolderStore

_MAPS_A_ROW, _MOST_MAPS = 5, 20


def report(
    sweep: StrPath,
    output: StrPath | None = None,
    *,
    tracking_uri: str | None = None,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> dict[str, Any]:
    """Write the page, by default into the sweep's folder, and attach it to the sweep's parent run."""
    runs_folder = RunsFolder.at(runs)
    folder = SweepFolder.find(runs_folder, sweep)
    path = files.output_path(output or folder.path / "report.html")
    page = _render(folder, FolderStore(runs_folder.windows), runs).encode()
    files.write(path, page)
    attached = folder.attach(
        runs_folder, chosen_uri(tracking_uri, runs_folder), {"report.html": page}, listener or Listener()
    )
    return {"report": str(path), "attached": attached}


def _render(folder: SweepFolder, store: FolderStore, runs: StrPath) -> str:
    trials = folder.trials()
    status, confirmation, (best, _) = (
        sweep_status(folder, trials),
        folder.confirmation(),
        folder.winner(trials),
    )
    pictures = figures.sweep_figures(trials, best)
    if shares := figures.importances(folder.space, trials):
        pictures["importances"] = plots.png(plots.importances(shares))
    if confirmation:
        rows = {c["name"]: (c["accuracies"], c["interval"]) for c in confirmation["candidates"]}
        pictures["confirmation"] = plots.png(plots.intervals(rows))
    commands = (
        [["best", folder.name, "--trial", str(best.number), "-o", "best.yaml"], ["train", "best.yaml"]] if best else []
    )
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "png": lambda content: f"data:image/png;base64,{base64.b64encode(content).decode()}",
        "show": words.show,
        "limit": words.show_limit,
        "interval": words.show_interval,
    }
    return environment.get_template("report.html").render(
        status=status,
        trials=in_ranking_order(status),
        searched=list(folder.space.ranges),
        best=best,
        recipe=best and folder.recipe_text(best),
        commands=[words.show_command(*command, runs=runs) for command in commands],
        pictures=pictures,
        maps=_map_rows(best, store) if best else [],
        confirmation=confirmation,
        space=folder.space_file.read_text(encoding="utf-8"),
        version=__version__,
    )


def _map_rows(trial: Trial, store: FolderStore) -> list[bytes]:
    columns = figures.window_maps(trial, store, _MOST_MAPS)
    starts = range(0, len(columns), _MAPS_A_ROW)
    return [plots.png(maps_figure(columns[start : start + _MAPS_A_ROW])) for start in starts]
