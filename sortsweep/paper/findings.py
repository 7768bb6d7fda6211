"""The numbers and figures that the experiments give, with the comparisons that the paper lacks."""

from collections.abc import Callable

from sortsweep.config import schedule
from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError
from sortsweep.paper.experiments import BODIES, CONTROL, RESTARTS, SINGLE, Arm, Experiments, arm_name
from sortsweep.paper.figures import by_lambda
from sortsweep.reports import search_plots as plots
from sortsweep.reports.heatmap import maps_figure
from sortsweep.reports.plotting import DRAWING_LOCK, render
from sortsweep.results import Findings, ScheduleRow, TestScores
from sortsweep.search.baselines import summarise, validation_accuracy
from sortsweep.search.intervals import paired_difference, verdict
from sortsweep.search.trial import Job
from sortsweep.store.windows import FolderStore, WindowRecord
from sortsweep.tasks.sorting.maps import Maps
from sortsweep.tasks.sorting.published import PUBLISHED

Trials = Callable[..., list[Job]]
"""The trials of some proposals."""

_EFFECTS = {
    "The curriculum, with the weighted loss": ("curriculum, weighted", "no curriculum, weighted"),
    "The curriculum, with RMSE": ("curriculum, rmse", "no curriculum, rmse"),
    "The weighted loss, with the curriculum": ("curriculum, weighted", "curriculum, rmse"),
    "The weighted loss, without it": ("no curriculum, weighted", "no curriculum, rmse"),
}


def _tests(trials: list[Job]) -> list[TestScores]:
    for trial in trials:
        if trial.diverged:
            raise SortsweepError(f"{trial.name} {trial.reason}, so its figure cannot be drawn. Lower training.lr")
    return [test for trial in trials for test in trial.tests]


def findings(experiments: Experiments, tuned: dict[Arm, Recipe], trials: Trials) -> Findings:
    alone = {body: _tests(trials(*experiments.alone(body))) for body in BODIES}
    after = {body: _tests(trials(experiments.curriculum(body))) for body in BODIES}
    reference, schedules = trials(experiments.reference()), _schedules(experiments, tuned, trials)
    ablation = {name: summarise(name, trials(*arm)) for name, arm in experiments.ablation(tuned).items()}
    pairs = {name: (ablation[ours], ablation[theirs]) for name, (ours, theirs) in _EFFECTS.items()}
    for budget in experiments.scale.budgets:
        for ours, theirs in ((RESTARTS, CONTROL), (SINGLE, CONTROL), (SINGLE, RESTARTS)):
            name = f"At {schedules[budget, ours]['steps']:,} steps, {ours} minus {theirs}"
            pairs[name] = schedules[budget, ours], schedules[budget, theirs]
    effects = {name: paired_difference(a["accuracies"], b["accuracies"]) for name, (a, b) in pairs.items()}
    return {
        "scale": experiments.name,
        "recipe": experiments.base.to_dict(),
        "by_lambda": [
            {
                "body": body,
                "lambda": lam,
                "alone": alone[body][k]["accuracy"],
                "after_curriculum": after[body][k]["accuracy"],
                "published": experiments.published[body][k] if experiments.published else None,
            }
            for body in BODIES
            for k, lam in enumerate(experiments.lambdas)
        ],
        "tests": {"alone": alone, "after_curriculum": after},
        "reference": {"test": _tests(reference)[0], "metrics": reference[0].metrics},
        "curriculum": {body: trials(experiments.curriculum(body))[0].metrics for body in BODIES},
        "ablation": list(ablation.values()),
        "schedules": list(schedules.values()),
        "effects": effects,
        "verdicts": [verdict(name, difference) for name, difference in effects.items()],
    }


def _schedules(experiments: Experiments, tuned: dict[Arm, Recipe], trials: Trials) -> dict[Arm, ScheduleRow]:
    searches, seeds = experiments.rate_search(), experiments.schedules(tuned)
    return {
        arm: {
            **summarise(arm_name(arm, recipe), trials(*seeds[arm])),
            "schedule": arm[1],
            "steps": schedule.total_steps(recipe),
            "lr": recipe.training.lr,
            "rate_search": [
                {"lr": t.recipe.training.lr, "validation": validation_accuracy(t)} for t in trials(*searches[arm])
            ],
            "recipe": recipe.to_dict(),
        }
        for arm, recipe in tuned.items()
    }


def figures(experiments: Experiments, trials: Trials, result: Findings, store: FolderStore) -> dict[str, bytes]:
    tests, published = result["tests"], PUBLISHED if experiments.published else None
    alone, taught = trials(experiments.reference(), experiments.curriculum("transformer"))
    reference = [("the target alone, RMSE", maps, None) for _, maps, _ in _window_maps(alone, store, 1)]
    windows = _window_maps(taught, store, 9)
    with DRAWING_LOCK:
        figures = {
            "figure_2": by_lambda("No curriculum: a fresh model for each window", tests["alone"], published),
            "figure_6": by_lambda(
                "After the curriculum: one model on every window", tests["after_curriculum"], published
            ),
        }
        for name, arms in (("ablation", result["ablation"]), ("schedules", result["schedules"])):
            if arms:
                figures[name] = plots.intervals(
                    {arm["name"]: (arm["accuracies"], arm["interval"]) for arm in arms}
                ).figure
                figures[name].set_figwidth(7)
        if reference:
            figures["figure_4"] = maps_figure(reference, ("unweighted_error", "error", "accuracy"))
            figures["figure_4"].set_figwidth(7)
        if windows:
            figures["figure_5"] = maps_figure(windows)
        return {f"{name}.png": render(figures[name], dpi=100) for name in sorted(figures)}


def _window_maps(trial: Job, store: FolderStore, most: int) -> list[tuple[str, Maps, float | None]]:
    """Columns for `maps_figure`: at most `most` windows, evenly spread and ending with the last."""
    stride = -(-len(trial.windows) // most) or 1
    records = ((window, WindowRecord.read(store, window.key)) for window in trial.windows[::-stride][::-1])
    return [(f"window {w.number}, λ = {w.lam:.2g}", record.maps, w.lam) for w, record in records if record]
