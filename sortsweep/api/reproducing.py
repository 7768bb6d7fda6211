"""`reproduce`: the paper's experiments and figures, and the comparisons that it lacks."""

from collections.abc import Callable, Mapping
from typing import Any

from sortsweep import files
from sortsweep.api.checking import describe_cost, expected_cost
from sortsweep.api.experiments import BODIES, CONTROL, RESTARTS, SINGLE, Arm, Experiments
from sortsweep.config import schedule
from sortsweep.config.overrides import Overrides
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.errors import SortsweepError
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.listener import Listener
from sortsweep.plots import paper
from sortsweep.plots import sweep as plots
from sortsweep.plots.heatmap import drawing, maps_figure
from sortsweep.sweep import comparison
from sortsweep.sweep.cluster import check_address
from sortsweep.sweep.figures import window_maps
from sortsweep.sweep.session import Session
from sortsweep.sweep.statistics import paired_difference, verdict
from sortsweep.sweep.trial import Proposal, Trial
from sortsweep.tracking.database import chosen_uri
from sortsweep.training.store import FolderStore

Trials = Callable[..., list[Trial]]
"""The trials of some proposals."""

_EFFECTS = {
    "The curriculum, with the weighted loss": ("curriculum, weighted", "no curriculum, weighted"),
    "The curriculum, with RMSE": ("curriculum, rmse", "no curriculum, rmse"),
    "The weighted loss, with the curriculum": ("curriculum, weighted", "curriculum, rmse"),
    "The weighted loss, without it": ("no curriculum, weighted", "no curriculum, rmse"),
}


def reproduce(
    scale: str = "cpu",
    overrides: Overrides = None,
    *,
    address: str | None = None,
    tracking_uri: str | None = None,
    retry_failed: bool = False,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> dict[str, Any]:
    """`overrides` change the recipe of which every experiment is a variation. Resumes if run again."""
    experiments, runs_folder, listener = (
        Experiments(scale, overrides),
        RunsFolder.at(runs),
        listener or Listener(),
    )
    if address:
        check_address(address)
    name = f"{scale}-{files.digest(experiments.base.to_dict())[:6]}" if overrides else scale
    folder = runs_folder.reproductions / name
    runs_folder.create()
    with files.exclusively(folder, f"the reproduction {name!r}"):
        listener.log_to(folder / "sweep.log")
        searches, arms = experiments.rate_search(), experiments.arms()
        first = [*experiments.figures(), *_flat(searches)]
        planned = [*first, *_flat(experiments.schedules(arms)), *_flat(experiments.ablation(arms))]
        expected = expected_cost([proposal.recipe for proposal in planned], len(planned))
        listener.say(f"Reproducing at {scale} scale: {len(planned)} trainings, {describe_cost(expected)}.")
        session = Session(
            runs_folder, listener, address, chosen_uri(tracking_uri, runs_folder), retry_failed=retry_failed
        )
        with session, session.open(folder, f"sortsweep/reproduce/{name}") as ledger:

            def run(proposals: list[Proposal], label: str) -> Trials:
                finished = session.run_list(ledger, proposals, Sweep(), label)
                comparison.require_results(finished)
                return lambda *wanted: [finished[proposals.index(proposal)] for proposal in wanted]

            early = run(first, "figures and rates")
            tuned = {arm: max(early(*search), key=_validation).recipe for arm, search in searches.items()}
            late = run([*_flat(experiments.schedules(tuned)), *_flat(experiments.ablation(tuned))], "seeds")
            result = {"scale": scale, "recipe": experiments.base.to_dict()} | _numbers(experiments, early)
            result |= _comparisons(experiments, tuned, early, late)
            pictures = _figures(experiments, early, result, FolderStore(runs_folder.windows))
            for file_name, content in pictures.items():
                files.write(folder / file_name, content)
            files.write_json(folder / "results.json", result)
            ledger.attachments = lambda: pictures | {"results.json": (folder / "results.json").read_bytes()}
    return result | {"figures": {file_name.removesuffix(".png"): str(folder / file_name) for file_name in pictures}}


def _flat(groups: Mapping[Any, list[Proposal]]) -> list[Proposal]:
    return [proposal for group in groups.values() for proposal in group]


def _validation(trial: Trial) -> float:
    return 1 / trial.recipe.task.length if trial.diverged else trial.metrics["accuracy"]


def _tests(trials: list[Trial]) -> list[dict[str, Any]]:
    for trial in trials:
        if trial.diverged:
            raise SortsweepError(f"{trial.name} {trial.reason}, so its figure cannot be drawn. Lower training.lr")
    return [test for trial in trials for test in trial.tests]


def _numbers(experiments: Experiments, trials: Trials) -> dict[str, Any]:
    alone = {body: _tests(trials(*experiments.alone(body))) for body in BODIES}
    after = {body: _tests(trials(experiments.curriculum(body))) for body in BODIES}
    reference = trials(experiments.reference())
    return {
        "by_lambda": [
            {
                "body": body,
                "lambda": lam,
                "alone": alone[body][k]["accuracy"],
                "after_curriculum": after[body][k]["accuracy"],
                "published": experiments.published and experiments.published[body][k],
            }
            for body in BODIES
            for k, lam in enumerate(experiments.lambdas)
        ],
        "tests": {"alone": alone, "after_curriculum": after},
        "reference": {"test": _tests(reference)[0], "metrics": reference[0].metrics},
        "curriculum": {body: trials(experiments.curriculum(body))[0].metrics for body in BODIES},
    }


def _comparisons(experiments: Experiments, tuned: dict[Arm, Recipe], early: Trials, late: Trials) -> dict[str, Any]:
    ablation = {name: comparison.summarise(name, late(*arm)) for name, arm in experiments.ablation(tuned).items()}
    pairs = {name: (ablation[ours], ablation[theirs]) for name, (ours, theirs) in _EFFECTS.items()}
    schedules, searches = {}, experiments.rate_search()
    for arm, proposals in sorted(experiments.schedules(tuned).items(), key=lambda item: item[0][0]):
        steps = schedule.total_steps(tuned[arm])
        schedules[arm] = comparison.summarise(f"{arm[1]}, {steps:,} steps", late(*proposals)) | {
            "schedule": arm[1],
            "steps": steps,
            "lr": tuned[arm].training.lr,
            "rate_search": [{"lr": t.recipe.training.lr, "validation": _validation(t)} for t in early(*searches[arm])],
            "recipe": tuned[arm].to_dict(),
        }
    for budget in experiments.scale.budgets:
        for ours, theirs in ((RESTARTS, CONTROL), (SINGLE, CONTROL), (SINGLE, RESTARTS)):
            name = f"At {schedules[budget, ours]['steps']:,} steps, {ours} minus {theirs}"
            pairs[name] = schedules[budget, ours], schedules[budget, theirs]
    effects = {
        name: paired_difference(ours["accuracies"], theirs["accuracies"]) for name, (ours, theirs) in pairs.items()
    }
    return {
        "ablation": list(ablation.values()),
        "schedules": list(schedules.values()),
        "effects": effects,
        "verdicts": [verdict(name, difference) for name, difference in effects.items()],
    }


def _figures(experiments: Experiments, trials: Trials, result: dict[str, Any], store: FolderStore) -> dict[str, bytes]:
    tests, published = result["tests"], experiments.published
    alone, taught = trials(experiments.reference(), experiments.curriculum("transformer"))
    reference = [("the target alone, RMSE", maps, None) for _, maps, _ in window_maps(alone, store, 1)]
    windows = window_maps(taught, store, 9)
    with drawing:
        figures = {
            "figure_2": paper.by_lambda("No curriculum: a fresh model for each window", tests["alone"], published),
            "figure_6": paper.by_lambda(
                "After the curriculum: one model on every window", tests["after_curriculum"], published
            ),
        }
        for name in filter(result.get, ("ablation", "schedules")):
            figures[name] = plots.intervals({arm["name"]: (arm["accuracies"], arm["interval"]) for arm in result[name]})
        if reference:
            figures["figure_4"] = maps_figure(reference, ("unweighted_error", "error", "accuracy"))
        if windows:
            figures["figure_5"] = maps_figure(windows)
        return {f"{name}.png": plots.png(figures[name]) for name in sorted(figures)}
