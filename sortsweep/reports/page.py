"""A sweep's report: its plots, and the self-contained page that holds them."""

import base64
import io
import re
import textwrap
from functools import cache, cached_property
from pathlib import Path

import jinja2
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from sortsweep import __version__
from sortsweep.config.fields import metric_of
from sortsweep.reports import plotting, schedule_plots
from sortsweep.reports import search_plots as plots
from sortsweep.reports.heatmap import maps_figure
from sortsweep.reports.plotting import Plot
from sortsweep.results import Status, believed, in_ranking_order
from sortsweep.search import analysis, ranking
from sortsweep.search.study import read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial, without_branches
from sortsweep.store.windows import FolderStore, WindowRecord
from sortsweep.utils import formatting

_MOST_MAPS, _MOST_KEYS, _LEADERS = 9, 24, 3


class Report:
    def __init__(
        self, folder: SweepFolder, trials: list[Trial], status: Status, store: FolderStore, runs: Path
    ) -> None:
        self.folder, self.trials, self.status, self.store = folder, trials, status, store
        self.runs, self.confirmation, self.best = (
            formatting.format_path(runs),
            folder.confirmation(),
            folder.winner(trials),
        )
        self.answer = formatting.summary_lines(status["summary"])
        score = folder.space.sweep.score
        self.metric = "accuracy" if score == "precision_limit" else metric_of(score)  # that one may be missing
        self.png = cache(lambda name: plotting.render(self.plots[name].figure))
        with plotting.DRAWING_LOCK:
            self.plots = self._search_plots() | self._maps()

    def _search_plots(self) -> dict[str, Plot]:
        """By a name that is fit for a file."""
        space, scored, found = self.folder.space, [trial for trial in self.trials if trial.windows], {}
        if self.confirmation:
            rows = {c["name"]: (c["accuracies"], c["interval"]) for c in self.confirmation["candidates"]}
            found["confirmation"] = plots.intervals(rows)
        if ranked := ranking.rank_trials(self.trials, space.sweep.objectives):
            found |= {"leaders": schedule_plots.schedules(ranked[:_LEADERS]), "front": plots.front(ranked)}
        if scored:
            found |= {"schedules": plots.schedules(scored, self.best), "history": plots.history(scored)}
            found["tree"] = schedule_plots.tree(scored)
        if shares := analysis.importances(space, self.trials):
            found["importances"] = plots.importances(shares)
        points = without_branches(scored)
        for key, range_ in list(space.ranges.items())[:_MOST_KEYS] if points else ():
            found["score_by_" + re.sub(r"\W", "_", key)[:100]] = plots.score_against_key(
                key, range_, points, self.metric
            )
        return found

    @cached_property
    def control(self) -> Trial | None:
        """The best trial's windows, seed and rates without its curriculum, which `confirm` trains."""
        if self.best is None:
            return None
        plan = self.best.schedule.curriculum.model_copy(update={"control": True})
        wanted, others = (
            self.best.schedule.model_copy(update={"curriculum": plan}),
            read_trials(self.folder.confirmation_folder),
        )
        return next(
            (
                t
                for t in [*others, *self.trials]
                if t is not self.best and t.state == "complete" and t.schedule == wanted
            ),
            None,
        )

    def _maps(self) -> dict[str, Plot]:
        """Of at most `_MOST_MAPS` windows, evenly spread and ending with the last."""
        sides = {name: trial for name, trial in (("best", self.best), ("control", self.control)) if trial}
        count, found = len(self.best.windows) if self.best else 0, {}
        for index in reversed(range(count - 1, -1, -count // _MOST_MAPS or -1)):
            windows = {name: trial.windows[index] for name, trial in sides.items()}
            records = {name: record for name, w in windows.items() if (record := WindowRecord.read(self.store, w.key))}
            columns = [
                (f"{name}: {windows[name].metrics['accuracy']:.3f}", r.maps, windows[name].lam)
                for name, r in records.items()
            ]
            if "best" in records:
                rows = [{"training": name, **row} for name, record in records.items() for row in record.maps.rows()]
                caption = f"After window {index + 1}, λ = {formatting.format_value(windows['best'].lam)}."
                found[f"maps_window_{index + 1:02}"] = Plot(maps_figure(columns), caption, rows)
        return found

    def _commands(self) -> list[str]:
        name, scale = self.folder.name, self.status["final_scale"]
        train = ["train", "best.yaml", *["--scale", str(scale), "--scale-lr"] * (scale > 1)]
        confirm = [] if self.status["confirmed"] and not self.status["newer_than_confirmation"] else [["confirm", name]]
        commands = [*confirm, ["best", name, "-o", "best.yaml"], train] if self.best else []
        return [formatting.format_command(*command, runs=self.runs) for command in commands]

    @cached_property
    def html(self) -> str:
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        environment = jinja2.Environment(
            loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
        )
        environment.filters |= {
            "png": lambda name: f"data:image/png;base64,{base64.b64encode(self.png(name)).decode()}",
            "believed": believed,
            "show": formatting.format_value,
            "show_params": formatting.format_params,
            "limit": formatting.format_precision_limit,
            "interval": formatting.format_interval,
        }
        return environment.get_template("report.html").render(
            report=self,
            status=self.status,
            trials=in_ranking_order(self.status),
            searched=list(self.folder.space.ranges),
            best=self.best,
            metric=self.metric,
            recipe=self.best and self.folder.recipe_text(self.best),
            commands=self._commands(),
            confirmation=self.confirmation,
            enough=analysis.trials_needed(self.folder.space),
            space=self.folder.space_file.read_text(encoding="utf-8"),
            version=__version__,
        )

    def pdf(self) -> bytes:
        """The answer, then a page a plot."""
        lines = [
            line for part in [f"Sweep {self.folder.name}", *self.answer] for line in [*textwrap.wrap(part, 54), ""]
        ]
        first = Figure(figsize=(plotting.WIDTH, 0.4 + 0.17 * len(lines)))
        first.text(0.04, 0.96, "\n".join(lines), va="top", parse_math=False)
        with plotting.DRAWING_LOCK, PdfPages(buffer := io.BytesIO()) as pages:
            pages.savefig(first)
            for plot in self.plots.values():
                caption = plot.figure.text(
                    0.5, 0, textwrap.fill(plot.caption, 54), ha="center", va="top", parse_math=False
                )
                pages.savefig(plot.figure, bbox_inches="tight")
                caption.remove()
        return buffer.getvalue()
