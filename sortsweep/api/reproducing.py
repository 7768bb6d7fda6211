"""`reproduce`: the paper's experiments and figures, and the ablation that it lacks."""

from typing import Any

from sortsweep import files
from sortsweep.api.checking import describe_cost, expected_cost
from sortsweep.api.experiments import BODIES, Experiments
from sortsweep.config.overrides import Overrides
from sortsweep.config.schema import Sweep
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
from sortsweep.sweep.trial import Trial
from sortsweep.tracking.database import chosen_uri
from sortsweep.training.store import FolderStore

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
    folder, proposals = runs_folder.reproductions / name, experiments.all()
    runs_folder.create()
    with files.exclusively(folder, f"the reproduction {name!r}"):
        listener.log_to(folder / "sweep.log")
        expected = expected_cost([proposal.recipe for proposal in proposals], len(proposals))
        listener.say(f"Reproducing at {scale} scale: {len(proposals)} trainings, {describe_cost(expected)}.")
        session = Session(
            runs_folder, listener, address, chosen_uri(tracking_uri, runs_folder), retry_failed=retry_failed
        )
        with session, session.open(folder, f"sortsweep/reproduce/{name}") as ledger:
            finished = session.run_list(ledger, proposals, Sweep(), "reproduce")
            comparison.require_results(finished)
            trials = {trial.name: trial for trial in finished}
            result = {"scale": scale, "recipe": experiments.base.to_dict()} | _numbers(experiments, trials)
            pictures = _figures(experiments, trials, result, FolderStore(runs_folder.windows))
            for file_name, content in pictures.items():
                files.write(folder / file_name, content)
            files.write_json(folder / "results.json", result)
            ledger.attachments = lambda: pictures | {"results.json": (folder / "results.json").read_bytes()}
    return result | {"figures": {file_name.removesuffix(".png"): str(folder / file_name) for file_name in pictures}}


def _tests(trials: dict[str, Trial], *labels: str | None) -> list[dict[str, Any]]:
    for trial in (trials[str(label)] for label in labels):
        if trial.diverged:
            raise SortsweepError(f"{trial.name} {trial.reason}, so its figure cannot be drawn. Lower training.lr")
    return [test for label in labels for test in trials[str(label)].tests]


def _numbers(experiments: Experiments, trials: dict[str, Trial]) -> dict[str, Any]:
    alone = {body: _tests(trials, *(p.label for p in experiments.alone(body))) for body in BODIES}
    after = {body: _tests(trials, experiments.curriculum(body).label) for body in BODIES}
    arms = {
        name: comparison.summarise(name, [trials[str(p.label)] for p in proposals])
        for name, proposals in experiments.ablation().items()
    }
    effects = {name: paired_difference(*(arms[arm]["accuracies"] for arm in pair)) for name, pair in _EFFECTS.items()}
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
        "reference": {"test": _tests(trials, "reference")[0], "metrics": trials["reference"].metrics},
        "curriculum": {body: trials[str(experiments.curriculum(body).label)].metrics for body in BODIES},
        "ablation": list(arms.values()),
        "effects": effects,
        "verdicts": [verdict(name, difference) for name, difference in effects.items()],
    }


def _figures(
    experiments: Experiments, trials: dict[str, Trial], result: dict[str, Any], store: FolderStore
) -> dict[str, bytes]:
    tests, published = result["tests"], experiments.published
    reference = [("the target alone, RMSE", maps, None) for _, maps, _ in window_maps(trials["reference"], store, 1)]
    windows = window_maps(trials[str(experiments.curriculum("transformer").label)], store, 9)
    with drawing:
        figures = {
            "figure_2": paper.by_lambda("No curriculum: a fresh model for each window", tests["alone"], published),
            "figure_6": paper.by_lambda(
                "After the curriculum: one model on every window", tests["after_curriculum"], published
            ),
            "ablation": plots.intervals(
                {arm["name"]: (arm["accuracies"], arm["interval"]) for arm in result["ablation"]}
            ),
        }
        if reference:
            figures["figure_4"] = maps_figure(reference, ("unweighted_error", "error", "accuracy"))
        if windows:
            figures["figure_5"] = maps_figure(windows)
        return {f"{name}.png": plots.png(figures[name]) for name in sorted(figures)}
