"""The numbers and figures that the finished experiments give, including the comparisons that the paper lacks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sortsweep.config import schedule
from sortsweep.config.objective import Objective
from sortsweep.errors import SortsweepError
from sortsweep.reports import pictures, search_plots
from sortsweep.reports.pictures import Column, spread_evenly
from sortsweep.reports.plotting import BLUE, DRAWING_LOCK, RED, render
from sortsweep.results import Difference, Findings, OverSeeds, TestScores, Tree
from sortsweep.search.baselines import summarise
from sortsweep.search.intervals import paired_difference, verdict
from sortsweep.search.rate_search import RateSearch, open_sides_warning
from sortsweep.search.trial import Job
from sortsweep.sorting.experiments import BODIES, CONTROL, RESTARTS, SINGLE, Arm, Experiments, arm_name, tuned_arms
from sortsweep.sorting.maps import STYLE
from sortsweep.sorting.published import PUBLISHED_ACCURACIES
from sortsweep.sorting.schema import LAMBDA
from sortsweep.store.picture import ShownMetric
from sortsweep.store.windows import FolderStore, WindowRecord

JobsOf = Callable[..., list[Job]]
"""A function that takes proposals as positional arguments, and returns the finished job of each."""
TestsByBody = dict[str, list[TestScores]]
"""For each body, the test scores at each of the experiments' λ values."""

_ABLATION_EFFECTS = {
    "The curriculum, with the weighted loss": ("curriculum, weighted", "no curriculum, weighted"),
    "The curriculum, with RMSE": ("curriculum, rmse", "no curriculum, rmse"),
    "The weighted loss, with the curriculum": ("curriculum, weighted", "curriculum, rmse"),
    "The weighted loss, without it": ("no curriculum, weighted", "no curriculum, rmse"),
}
"""Each effect is the first row of the ablation minus the second. The names are keys in `results.json`."""
_SCHEDULE_EFFECTS = ((RESTARTS, CONTROL), (SINGLE, CONTROL), (SINGLE, RESTARTS))

_BODY_LABELS = {"transformer": "Transformer", "cnn": "CNN"}
_BODY_COLOURS = {"transformer": BLUE, "cnn": RED}
_BOX_STATISTICS = ("whislo", "q1", "med", "q3", "whishi")
"""Matplotlib's names for the 5, 25, 50, 75 and 95% quantiles of a box plot."""
_WIDE_FIGURE_INCHES = 7
_UNWEIGHTED_ERROR = ShownMetric("min:unweighted_error", "error", 1e-3, 10, log=True)


_Lambda = TypedDict("_Lambda", {"lambda": float})


class LambdaRow(_Lambda):
    """The test accuracies of one architecture on one window."""

    body: str
    """Either `transformer` or `cnn`."""
    alone: float
    """The accuracy of a model that was trained on this window alone."""
    after_curriculum: float
    """The accuracy of the model that was trained on the whole curriculum."""
    published: float | None
    """The paper's value for `alone`, or None if the experiment is not comparable with the paper's."""


class RateTried(TypedDict):
    """One learning rate that was tried for a schedule, with the validation accuracy that it gave."""

    lr: float
    validation: float


class ScheduleRow(OverSeeds):
    """The results of one kind of schedule at one budget of steps."""

    schedule: str
    steps: int
    lr: float
    """The learning rate that was chosen from `rate_search`."""
    rate_search: list[RateTried]
    is_tuned: bool
    """Whether that search found a worse learning rate on each side of its best."""
    recipe: Tree


def findings(experiments: Experiments, searches: Mapping[Arm, RateSearch], jobs_of: JobsOf) -> Findings:
    """Collect the numbers for `results.json`. `searches` has each arm's finished search over learning rates."""
    tuned = tuned_arms(searches)
    alone = {body: _test_scores(jobs_of(*experiments.alone(body))) for body in BODIES}
    curriculum_jobs = {body: jobs_of(experiments.curriculum(body))[0] for body in BODIES}
    after_curriculum = {body: _test_scores([job]) for body, job in curriculum_jobs.items()}
    [reference] = jobs_of(experiments.reference())
    schedules = _schedule_rows(experiments, searches, jobs_of)
    ablation = {name: summarise(name, jobs_of(*proposals)) for name, proposals in experiments.ablation(tuned).items()}
    effects = _effects(experiments, ablation, schedules)
    return {
        "scale": experiments.name,
        "recipe": experiments.base.to_dict(),
        "by_lambda": _lambda_rows(experiments, alone, after_curriculum),
        "tests": {"alone": alone, "after_curriculum": after_curriculum},
        "reference": {"test": _test_scores([reference])[0], "metrics": reference.metrics},
        "curriculum": {body: job.metrics for body, job in curriculum_jobs.items()},
        "ablation": list(ablation.values()),
        "schedules": list(schedules.values()),
        "effects": effects,
        "verdicts": [
            *(verdict(name, difference) for name, difference in effects.items()),
            *(
                open_sides_warning(f'rate for "{schedules[arm]["name"]}"', search.open_sides())
                for arm, search in searches.items()
                if search.open_sides()
            ),
        ],
    }


def _test_scores(jobs: Sequence[Job]) -> list[TestScores]:
    """The test scores of all the jobs, in order. A job that diverged has none, which would leave a gap in a figure."""
    scores = []
    for job in jobs:
        if job.diverged:
            raise SortsweepError(
                f"{job.name} {job.reason}, so its figure cannot be drawn. Lower the rate with --set training.lr=VALUE"
            )
        scores.extend(job.tests)
    return scores


def _lambda_rows(experiments: Experiments, alone: TestsByBody, after_curriculum: TestsByBody) -> list[LambdaRow]:
    rows: list[LambdaRow] = []
    for body in BODIES:
        for index, lam in enumerate(experiments.lambdas):
            rows.append(
                {
                    "body": body,
                    "lambda": lam,
                    "alone": alone[body][index]["accuracy"],
                    "after_curriculum": after_curriculum[body][index]["accuracy"],
                    "published": experiments.published[body][index] if experiments.published else None,
                }
            )
    return rows


def _schedule_rows(
    experiments: Experiments, searches: Mapping[Arm, RateSearch], jobs_of: JobsOf
) -> dict[Arm, ScheduleRow]:
    """Each arm's scores over its seeds, and the learning rates that were tried for it."""
    tuned = tuned_arms(searches)
    seed_proposals = experiments.schedules(tuned)
    rows: dict[Arm, ScheduleRow] = {}
    for arm, recipe in tuned.items():
        _, schedule_name = arm
        rates_tried: list[RateTried] = [
            {"lr": job.recipe.training.lr, "validation": job.metrics["accuracy"]} for job in searches[arm].jobs
        ]
        rows[arm] = {
            **summarise(arm_name(arm, recipe), jobs_of(*seed_proposals[arm])),
            "schedule": schedule_name,
            "steps": schedule.total_steps(recipe),
            "lr": recipe.training.lr,
            "rate_search": rates_tried,
            "is_tuned": not searches[arm].open_sides(),
            "recipe": recipe.to_dict(),
        }
    return rows


def _effects(
    experiments: Experiments, ablation: Mapping[str, OverSeeds], schedules: Mapping[Arm, ScheduleRow]
) -> dict[str, Difference]:
    """The differences in test accuracy within the ablation and between the schedules, paired by seed."""
    effects = {}
    for name, (treatment, baseline) in _ABLATION_EFFECTS.items():
        effects[name] = paired_difference(ablation[treatment]["accuracies"], ablation[baseline]["accuracies"])
    for budget in experiments.scale.budgets:
        for treatment, baseline in _SCHEDULE_EFFECTS:
            treatment_row = schedules[budget, treatment]
            baseline_row = schedules[budget, baseline]
            name = f"At {treatment_row['steps']:,} steps, {treatment} minus {baseline}"
            effects[name] = paired_difference(treatment_row["accuracies"], baseline_row["accuracies"])
    return effects


def figures(experiments: Experiments, jobs_of: JobsOf, result: Findings, store: FolderStore) -> dict[str, bytes]:
    """Draw the figures as PNG, by file name. Figures 4 and 5 are left out if the store no longer has their maps."""
    published = PUBLISHED_ACCURACIES if experiments.published else None
    reference_job, curriculum_job = jobs_of(experiments.reference(), experiments.curriculum("transformer"))
    reference_columns = _heatmap_columns(reference_job, store, max_windows=1)
    curriculum_columns = _heatmap_columns(curriculum_job, store, max_windows=9)

    drawn = {}
    with DRAWING_LOCK:
        drawn["figure_2"] = _scores_by_lambda(
            "No curriculum: a new model is trained on each window", result["tests"]["alone"], published
        )
        drawn["figure_6"] = _scores_by_lambda(
            "After the curriculum: one model is tested on every window", result["tests"]["after_curriculum"], published
        )
        for name, rows in (("ablation", result["ablation"]), ("schedules", result["schedules"])):
            if rows:
                drawn[name] = search_plots.intervals(rows, Objective("accuracy")).figure
                drawn[name].set_figwidth(_WIDE_FIGURE_INCHES)
        if reference_columns:
            _, maps, _ = reference_columns[0]
            column = ("Trained on the target without a curriculum, with the RMSE loss", maps, None)
            drawn["figure_4"] = pictures.figure(
                [column], None, replace(STYLE, metrics=(_UNWEIGHTED_ERROR, *STYLE.metrics))
            )
            drawn["figure_4"].set_figwidth(_WIDE_FIGURE_INCHES)
        if curriculum_columns:
            drawn["figure_5"] = pictures.figure(curriculum_columns, None, STYLE)
        return {f"{name}.png": render(drawn[name], dpi=100) for name in sorted(drawn)}


def _heatmap_columns(job: Job, store: FolderStore, max_windows: int) -> list[Column]:
    columns: list[Column] = []
    for window in spread_evenly(job.windows, max_windows):
        record = WindowRecord.read(store, window.key)
        if record is not None:
            title = f"window {window.number}, λ = {window.dials[LAMBDA]:.2g}"
            columns.append((title, record.picture, window.dials))
    return columns


def _scores_by_lambda(
    title: str,
    tests: Mapping[str, Sequence[Mapping[str, Any]]],
    published: Mapping[str, Sequence[float]] | None,
) -> Figure:
    """Draw figure 2 or 6: each body's error and accuracy against λ, beside the `published` accuracy."""
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    figure.suptitle(title)
    error_axes, accuracy_axes = figure.subplots(1, 2)

    for body, scores in tests.items():
        label = _BODY_LABELS[body]
        colour = _BODY_COLOURS[body]
        lambdas = [score["dials"][LAMBDA] for score in scores]
        error_axes.plot(lambdas, [score["error"] for score in scores], "o-", color=colour, label=label)
        accuracy_axes.plot(lambdas, [score["accuracy"] for score in scores], "o-", color=colour, label=label)
        if published:
            published_lambdas = np.geomspace(1, 1e-4, len(published[body]))
            published_label = f"{label}, published (no curriculum)"
            accuracy_axes.plot(published_lambdas, published[body], "x--", color=colour, label=published_label)
        if body == "transformer":
            _draw_boxes(error_axes, lambdas, [score["error_quantiles"] for score in scores], colour)
            _draw_boxes(accuracy_axes, lambdas, [score["accuracy_quantiles"] for score in scores], colour)

    for axes, y_label, y_max in ((error_axes, "weighted error", None), (accuracy_axes, "accuracy", 1.02)):
        axes.set(xscale="log", xlabel="λ", ylabel=y_label)
        axes.set_ylim(0, y_max)
        axes.invert_xaxis()
        axes.grid(alpha=0.3)

    handles, labels = accuracy_axes.get_legend_handles_labels()
    legend_title = "Boxes show the 5, 25, 50, 75 and 95% quantiles over the Transformer's test sequences"
    figure.legend(handles, labels, loc="outside lower center", ncols=4, title=legend_title, frameon=False)
    return figure


def _draw_boxes(axes: Axes, lambdas: Sequence[float], quantiles: Sequence[Sequence[float]], colour: str) -> None:
    """Draw a box at each λ. Its width grows with λ, so that all boxes look equally wide on the log axis."""
    style = {"color": colour, "alpha": 0.5}
    axes.bxp(
        [dict(zip(_BOX_STATISTICS, values, strict=True)) for values in quantiles],
        positions=lambdas,
        widths=[lam * 0.3 for lam in lambdas],
        showfliers=False,
        manage_ticks=False,
        boxprops=style,
        whiskerprops=style,
        capprops=style,
        medianprops=style,
    )
