"""A sweep as one self-contained HTML page."""

import base64
from pathlib import Path

import jinja2

from sortsweep import __version__
from sortsweep.config import words
from sortsweep.folders import StrPath
from sortsweep.reports import figures
from sortsweep.reports import sweep as plots
from sortsweep.reports.heatmap import maps_figure
from sortsweep.results import Status, believed, in_ranking_order
from sortsweep.search.folder import SweepFolder
from sortsweep.search.importances import importances
from sortsweep.search.trial import Trial
from sortsweep.store.windows import FolderStore

_MAPS_A_ROW, _MOST_MAPS = 5, 20


def render(folder: SweepFolder, trials: list[Trial], status: Status, store: FolderStore, runs: StrPath) -> str:
    confirmation, (best, _) = folder.confirmation(), folder.winner(trials)
    pictures = figures.sweep_figures(trials, best)
    if shares := importances(folder.space, trials):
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
        "believed": believed,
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
