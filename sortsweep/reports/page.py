"""A sweep's report: its plots, and the self-contained HTML page or PDF that holds them."""

import base64
import io
import re
import textwrap
from functools import cached_property
from pathlib import Path

import jinja2
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from sortsweep import __version__
from sortsweep.config.fields import metric_of
from sortsweep.reports import plotting, schedule_plots, search_plots
from sortsweep.reports.heatmap import Column, maps_figure, spread_evenly
from sortsweep.reports.plotting import Plot
from sortsweep.results import Status, best_known_metrics, in_ranking_order
from sortsweep.search import analysis, ranking
from sortsweep.search.study import read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial, without_branches
from sortsweep.store.windows import FolderStore, WindowRecord
from sortsweep.utils import formatting

_MAX_HEATMAP_WINDOWS = 9
_MAX_PLOTTED_KEYS = 24
_PLOTTED_LEADERS = 3
_PDF_LINE_LENGTH = 54


class Report:
    """The report of one sweep. Creating it builds the figures, and `png`, `html` and `pdf` render them."""

    def __init__(
        self, folder: SweepFolder, trials: list[Trial], status: Status, store: FolderStore, runs: Path
    ) -> None:
        self.folder = folder
        self.trials = trials
        self.status = status
        self.store = store
        self.runs = formatting.format_path(runs)
        self.confirmation = folder.confirmation()
        self.best = folder.winner(trials)
        self.summary_lines = formatting.summary_lines(status["summary"])

        score = folder.space.sweep.score
        self.metric = "accuracy" if score == "precision_limit" else metric_of(score)
        """The metric to plot against the searched keys. It is never the precision limit, which a trial may lack."""

        self._pngs: dict[str, bytes] = {}
        with plotting.DRAWING_LOCK:
            self.plots = self._search_plots() | self._heatmap_plots()
            """The plots by name. The names are also their file names."""

    def png(self, name: str) -> bytes:
        """Render a plot as PNG. The page and MLflow both need it, so it is rendered only once."""
        if name not in self._pngs:
            self._pngs[name] = plotting.render(self.plots[name].figure)
        return self._pngs[name]

    @cached_property
    def html(self) -> str:
        """The page, with its images embedded."""
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {
            "png_data_uri": self._png_data_uri,
            "metrics_and_seeds": best_known_metrics,
            "format_value": formatting.format_value,
            "format_params": formatting.format_params,
            "format_precision_limit": formatting.format_precision_limit,
            "format_interval": formatting.format_interval,
        }
        return environment.get_template("report.html").render(
            status=self.status,
            summary_lines=self.summary_lines,
            plots=self.plots,
            trials=in_ranking_order(self.status),
            searched_keys=list(self.folder.space.ranges),
            metric=self.metric,
            best=self.best,
            control=self.control,
            confirmation=self.confirmation,
            next_commands=self._next_commands(),
            trials_for_importances=analysis.trials_needed(self.folder.space),
            recipe_text=self.folder.recipe_text(self.best) if self.best else None,
            space_text=self.folder.space_file.read_text(encoding="utf-8"),
            version=__version__,
        )

    def pdf(self) -> bytes:
        """The summary on the first page, then one page for each plot."""
        lines = []
        for paragraph in [f"Sweep {self.folder.name}", *self.summary_lines]:
            lines.extend(textwrap.wrap(paragraph, _PDF_LINE_LENGTH))
            lines.append("")
        first_page = Figure(figsize=(plotting.WIDTH, 0.4 + 0.17 * len(lines)))
        first_page.text(0.04, 0.96, "\n".join(lines), va="top", parse_math=False)

        buffer = io.BytesIO()
        with plotting.DRAWING_LOCK, PdfPages(buffer) as pages:
            pages.savefig(first_page)
            for plot in self.plots.values():
                text = textwrap.fill(plot.caption, _PDF_LINE_LENGTH)
                caption = plot.figure.text(0.5, 0, text, ha="center", va="top", parse_math=False)
                pages.savefig(plot.figure, bbox_inches="tight")
                caption.remove()  # The same figure may be rendered again, without a caption.
        return buffer.getvalue()

    @cached_property
    def control(self) -> Trial | None:
        """The training that has the best trial's seed, windows and learning rates, but no curriculum.

        `confirm` trains it, and a sweep that searches `curriculum.control` may contain it too.
        """
        if self.best is None:
            return None
        best_recipe = self.best.schedule
        curriculum = best_recipe.curriculum.model_copy(update={"control": True})
        control_recipe = best_recipe.model_copy(update={"curriculum": curriculum})
        for trial in [*read_trials(self.folder.confirmation_folder), *self.trials]:
            if trial is not self.best and trial.state == "complete" and trial.schedule == control_recipe:
                return trial
        return None

    def _search_plots(self) -> dict[str, Plot]:
        """Every plot of the search for which there is data."""
        space = self.folder.space
        plots = {}
        if self.confirmation:
            plots["confirmation"] = search_plots.intervals(self.confirmation["candidates"])

        ranked = ranking.rank_trials(self.trials, space.sweep.objectives)
        if ranked:
            plots["leaders"] = schedule_plots.schedules(ranked[:_PLOTTED_LEADERS])
            plots["front"] = search_plots.front(ranked)

        scored = [trial for trial in self.trials if trial.windows]
        if scored:
            plots["schedules"] = search_plots.schedules(scored, self.best)
            plots["history"] = search_plots.history(scored)
            plots["tree"] = schedule_plots.tree(scored)

        importances = analysis.importances(space, self.trials)
        if importances:
            plots["importances"] = search_plots.importances(importances)

        points = without_branches(scored)
        if points:
            for key, range_ in list(space.ranges.items())[:_MAX_PLOTTED_KEYS]:
                name = "score_by_" + re.sub(r"\W", "_", key)[:100]
                plots[name] = search_plots.score_against_key(key, range_, points, self.metric)
        return plots

    def _heatmap_plots(self) -> dict[str, Plot]:
        """The best trial's heatmaps after some of its windows, each beside the control's if there is one."""
        if self.best is None:
            return {}
        trainings = {"best": self.best}
        if self.control is not None:
            trainings["control"] = self.control

        plots = {}
        for index in spread_evenly(range(len(self.best.windows)), _MAX_HEATMAP_WINDOWS):
            plot = self._heatmap_plot(trainings, index)
            if plot is not None:
                plots[f"maps_window_{index + 1:02}"] = plot
        return plots

    def _heatmap_plot(self, trainings: dict[str, Trial], index: int) -> Plot | None:
        """The heatmaps after one window, or None if the store no longer has the best trial's."""
        columns: list[Column] = []
        rows = []
        for name, trial in trainings.items():
            window = trial.windows[index]
            record = WindowRecord.read(self.store, window.key)
            if record is not None:
                columns.append((f"{name}: {window.metrics['accuracy']:.3f}", record.maps, window.lam))
                rows += [{"training": name, **row} for row in record.maps.rows()]
            elif name == "best":
                return None
        lam = formatting.format_value(trainings["best"].windows[index].lam)
        return Plot(maps_figure(columns), f"After window {index + 1}, which has λ = {lam}.", rows)

    def _next_commands(self) -> list[str]:
        """The commands that lead from this sweep to a trained model."""
        if self.best is None:
            return []
        commands = []
        if not self.status["confirmed"] or self.status["newer_than_confirmation"]:
            commands.append(["confirm", self.folder.name])
        commands.append(["best", self.folder.name, "-o", "best.yaml"])
        train = ["train", "best.yaml"]
        if self.status["final_scale"] > 1:
            train += ["--scale", str(self.status["final_scale"]), "--scale-lr"]
        commands.append(train)
        return [formatting.format_command(*command, runs=self.runs) for command in commands]

    def _png_data_uri(self, name: str) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png(name)).decode()}"
