"""A sweep's report: its plots, and the self-contained HTML page or PDF that holds them."""

import base64
import io
import re
import textwrap
from collections.abc import Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from sortsweep import __version__
from sortsweep.config.dials import SHARE, format_dial_value, format_dials
from sortsweep.config.objective import Objective
from sortsweep.reports import pictures, plotting, schedule_plots, search_plots
from sortsweep.reports.pictures import Column, has_mark, spread_evenly
from sortsweep.reports.plotting import Plot
from sortsweep.results import Status, TrialSummary, best_known_metrics, in_ranking_order, train_words
from sortsweep.search import analysis
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial, points_of
from sortsweep.store.picture import Picture, Style
from sortsweep.store.windows import FolderStore, WindowRecord, WindowResult
from sortsweep.utils import formatting
from sortsweep.utils.formatting import format_score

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
        self.answer = folder.answer(trials)
        self.best = self.answer.winner if self.answer else None
        self.summary_lines = formatting.summary_lines(status["summary"])

        self.objective = folder.space.sweep.reported_objective
        self.recipe = folder.space.recipe_at({})
        self.task = self.recipe.task
        self._maps = self._read_maps()

        self._pngs: dict[str, bytes] = {}
        with plotting.DRAWING_LOCK:
            self.plots = self._search_plots() | self._heatmap_plots()
            """The plots by name. The names are also their file names."""

    @cached_property
    def shown_plots(self) -> dict[str, Plot]:
        """The plots without those of keys whose effect the trials cannot tell from chance."""
        supported = {_plot_name(key) for key in analysis.clear_effects(self.folder.space, self.trials)}
        if supported:
            supported.add("importances")
        return {
            name: plot
            for name, plot in self.plots.items()
            if name in supported or not name.startswith(("score_by_", "importances"))
        }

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
            "trial_cells": self._trial_cells,
            "format_value": formatting.format_value,
            "format_count": formatting.format_count,
            "format_dial_value": format_dial_value,
            "format_score": _format_known_score,
            "known_score": plotting.known_score,
            "score_of": _format_metric,
            "shown_state": self._shown_state,
        }
        return environment.get_template("report.html").render(
            status=self.status,
            summary_lines=self.summary_lines,
            plots=self.shown_plots,
            trials=in_ranking_order(self.status),
            objective=self.objective,
            other_objectives=self._other_objectives(),
            dials=self.task.all_dials(),
            has_precision_limit="precision_limit" in self.recipe.preset.score_names,
            picture=self._picture_kind(),
            style=self._style(),
            has_mark=self.best is not None and has_mark(self.best.recipe),
            best=self.best,
            has_other_side=len(self._pictured_trainings()) > 1,
            confirmation=self.confirmation,
            confirmed_objective=Objective(self.confirmation["objective"]) if self.confirmation else None,
            next_commands=self._next_commands(),
            trials_for_importances=analysis.MIN_TRIALS_FOR_IMPORTANCES,
            finished_trials=len(analysis.final_losses(self.folder.space, points_of(self.trials))),
            recipe_text=self.folder.recipe_text(self.best, self.answer) if self.best else None,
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
            for plot in self.shown_plots.values():
                text = textwrap.fill(plot.caption, _PDF_LINE_LENGTH)
                caption = plot.figure.text(0.5, 0, text, ha="center", va="top", parse_math=False)
                pages.savefig(plot.figure, bbox_inches="tight")
                caption.remove()  # The same figure may be rendered again, without a caption.
        return buffer.getvalue()

    def _search_plots(self) -> dict[str, Plot]:
        """Every plot of the search for which there is data."""
        space = self.folder.space
        plots = {}
        if self.confirmation:
            confirmed_objective = Objective(self.confirmation["objective"])
            split = self.confirmation["split"]
            plots["confirmation"] = search_plots.intervals(self.confirmation["candidates"], confirmed_objective, split)
            if self.confirmation["saving"]:
                plots["saving"] = search_plots.saving(self.confirmation["saving"], confirmed_objective, split)
        trials_by_number = {trial.number: trial for trial in self.trials}
        ranked = [trials_by_number[number] for number in self.status["ranking"]]
        if ranked:
            plots["leaders"] = schedule_plots.schedules(ranked[:_PLOTTED_LEADERS], self.objective)
        if any(trial.metrics["flops"] for trial in ranked):
            plots["front"] = search_plots.front(ranked, self.objective)

        with_windows = [trial for trial in self.trials if trial.windows]
        # A trial that diverged in its first window has no schedule to draw, but it shows which values fail.
        tried = [trial for trial in self.trials if trial.windows or trial.diverged]
        if not with_windows:
            return plots
        plots["schedules"] = search_plots.schedules(with_windows, next(iter(ranked), None), self.objective)
        plots["history"] = search_plots.history(tried, self.objective)
        if self.status["compute"]["windows_reused"]:
            plots["tree"] = schedule_plots.tree(with_windows, self.objective)

        importances = analysis.importances(space, self.trials)
        if importances:
            plots["importances"] = search_plots.importances(importances)
        for key, values in islice(analysis.values_by_key(space, tried).items(), _MAX_PLOTTED_KEYS):
            plots[_plot_name(key)] = search_plots.score_against_key(key, space.ranges[key], values, self.objective)
        return plots

    def _pictured_trainings(self) -> dict[str, Trial]:
        """The winner, and the other side if that has finished."""
        if self.answer is None:
            return {}
        sides = {"curriculum": self.answer.curriculum, "control": self.answer.control}
        others = {
            name: side for name, side in sides.items() if side and side is not self.best and side.state == "complete"
        }
        return {"best": self.answer.winner, **others}

    def _window_beside(self, trial: Trial, index: int) -> WindowResult:
        """The window of `trial` that ends nearest to the winner's window `index`, as a share of each training."""
        assert self.best is not None
        share = self.best.windows[index].steps / self.best.windows[-1].steps
        return min(trial.windows, key=lambda window: abs(window.steps / trial.windows[-1].steps - share))

    def _read_maps(self) -> dict[int, dict[str, Picture]]:
        """The maps to draw, by the window's index and the training's name. A window needs the best trial's maps."""
        if self.best is None:
            return {}
        maps_by_window = {}
        for index in spread_evenly(range(len(self.best.windows)), _MAX_HEATMAP_WINDOWS):
            maps_by_training = {}
            for name, trial in self._pictured_trainings().items():
                record = WindowRecord.read(self.store, self._window_beside(trial, index).key)
                if record is not None:
                    maps_by_training[name] = record.picture
            if "best" in maps_by_training:
                maps_by_window[index] = maps_by_training
        return maps_by_window

    def _all_maps(self) -> list[Picture]:
        return [maps for maps_by_training in self._maps.values() for maps in maps_by_training.values()]

    def _heatmap_plots(self) -> dict[str, Plot]:
        """The best trial's pictures after some of its windows, each beside the other side's."""
        return {f"maps_window_{index + 1:02}": self._heatmap_plot(index) for index in self._maps}

    def _heatmap_plot(self, index: int) -> Plot:
        trainings = self._pictured_trainings()
        columns: list[Column] = []
        rows = []
        for name, maps in self._maps[index].items():
            window = self._window_beside(trainings[name], index)
            title = f"{name}: {plotting.short_score(self.objective.read(window.metrics))}"
            columns.append((title, maps, window.dials if has_mark(trainings[name].recipe) else None))
            rows += [plotting.data_row({"training": name}, scores=row) for row in maps.rows()]
        figure = pictures.figure(columns, self.objective, self._style(), same_scale=self._all_maps())
        dials = format_dials(trainings["best"].windows[index].dials)
        return Plot(figure, f"After window {index + 1}, which has {dials}.", rows)

    def _picture_kind(self) -> str | None:
        """What the windows' pictures show: `own`, `dataset`, `curve` or `heatmap`. None if there are none."""
        all_maps = self._all_maps()
        if not all_maps:
            return None
        if all_maps[0].png:
            return "own"
        if list(self.task.dials) == [SHARE]:
            return "dataset"
        return "curve" if len(all_maps[0].axes) == 1 else "heatmap"

    def _style(self) -> Style | None:
        all_maps = self._all_maps()
        return self.recipe.preset.picture_style(all_maps[0]) if all_maps else None

    def _other_objectives(self) -> list[Objective]:
        """The further scores in the table of trials: the accuracy if the task has one, and the other objectives."""
        names = [name for name in self.status["objectives"] if name not in ("flops", "precision_limit")]
        if any(trial["metrics"].get("accuracy") is not None for trial in self.status["trials"]):
            names.insert(0, "accuracy")
        return [Objective(name) for name in dict.fromkeys(names) if name != self.objective.name]

    def _trial_cells(self, trial: TrialSummary, has_precision_limit: bool, has_flops: bool) -> list[object]:
        """A trial's row in the table of trials."""
        metrics, seeds = best_known_metrics(trial)
        score = _format_metric(metrics, self.objective) + "*" * trial["unfinished"]
        further = [formatting.format_precision_limit(metrics)] * has_precision_limit
        further += [f"{metrics.get('flops') or 0:.1e}"] * has_flops
        further += [_format_metric(metrics, other) for other in self._other_objectives()]
        if metrics.get("flops") is None:
            score = ""
            further = [""] * len(further)

        state = f"failed: {trial['reason']}" if trial["state"] == "failed" else self._shown_state(trial["state"])
        schedule = trial["schedule"]
        if trial["unfinished"]:
            planned = formatting.format_count(trial["windows_planned"], "window")
            schedule += f" ({trial['windows_trained'] + trial['windows_reused']} of {planned} done)"
            seeds = ""
        params = [formatting.format_params({key: value}) for key, value in trial["params"].items()]
        return [trial["number"], score, seeds, [state] if trial["reason"] else state, schedule, *further, params]

    def _shown_state(self, state: str) -> str:
        """A trial that an interruption cut off is still stored as running."""
        return "paused" if state == "running" and not self.status["running"] else state

    def _next_commands(self) -> list[str]:
        """The commands that lead from this sweep to a trained model."""
        if self.best is None:
            return []
        commands = []
        if not self.status["confirmed"] or self.status["newer_than_confirmation"]:
            commands.append(["confirm", self.folder.name])
        commands.append(train_words(self.status, formatting.format_path(self.folder.best_file)))
        return [formatting.format_command(*command, runs=self.runs) for command in commands]

    def _png_data_uri(self, name: str) -> str:
        return f"data:image/png;base64,{base64.b64encode(self.png(name)).decode()}"


def _plot_name(key: str) -> str:
    return "score_by_" + re.sub(r"\W", "_", key)[:100]


def _format_known_score(score: float | None) -> str:
    return format_score(plotting.known_score(score))


def _format_metric(metrics: Mapping[str, Any], objective: Objective) -> str:
    score = objective.read(metrics)
    if objective.is_cost and score is not None:
        return f"{score:,.0f}"
    return _format_known_score(score)
