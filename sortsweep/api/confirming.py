"""`confirm`: is the winner more than luck, and more than its baselines?"""

import statistics
from collections.abc import Sequence
from typing import Any

from sortsweep import files
from sortsweep.config import schedule
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.listener import Listener
from sortsweep.sweep import comparison, selection
from sortsweep.sweep.cluster import check_address
from sortsweep.sweep.folder import SweepFolder
from sortsweep.sweep.session import Ledger, Session
from sortsweep.sweep.statistics import paired_difference, verdict
from sortsweep.sweep.trial import Trial
from sortsweep.tracking.database import chosen_uri


def confirm(
    sweep: StrPath,
    *,
    top: int = 3,
    seeds: int = 5,
    address: str | None = None,
    tracking_uri: str | None = None,
    retry_failed: bool = False,
    runs: StrPath = DEFAULT_RUNS,
    listener: Listener | None = None,
) -> dict[str, Any]:
    """Retrain the `top` trials on fresh seeds, beside the winner's control and the paper's schedule."""
    if not (1 <= top <= 1000 and 1 <= seeds <= 1000):
        raise BadInput(f"--top and --seeds must be from 1 to 1000, but are {top} and {seeds}")
    runs_folder, listener = RunsFolder.at(runs), listener or Listener()
    folder = SweepFolder.find(runs_folder, sweep)
    if address:
        check_address(address)
    with files.exclusively(folder.path, f"the sweep {folder.name!r}"):
        trials = folder.trials()
        leaders = selection.ranked(trials, folder.space.sweep.objectives)[:top]
        if not leaders:
            raise SortsweepError(f"no trial of {folder.name!r} has finished, so there is nothing to confirm")
        listener.log_to(folder.path / "sweep.log")
        listener.say(
            f"Confirming {len(leaders)} trials and 2 baselines on {seeds} seeds, with a short search for the control."
        )
        session = Session(
            runs_folder, listener, address, chosen_uri(tracking_uri, runs_folder), retry_failed=retry_failed
        )
        with session, session.open(folder.confirmation_folder, f"{folder.name}/confirm") as ledger:
            fresh = [(leaders[0].recipe.seed + k) % 2**63 for k in range(1, seeds + 1)]
            result = {"sweep": folder.name} | _compare(session, ledger, folder.space.sweep, leaders, fresh)
            files.write_json(folder.confirmation_file, result)
            folder.write_best(trials)
        folder.attach(
            runs_folder, chosen_uri(tracking_uri, runs_folder), {"best.yaml": folder.best_file.read_bytes()}, listener
        )
    return result


def _compare(session: Session, ledger: Ledger, sweep: Sweep, leaders: list[Trial], seeds: list[int]) -> dict[str, Any]:
    def retrain(recipes: dict[str, Recipe], label: str) -> dict[str, list[Trial]]:
        proposals = [p for name, recipe in recipes.items() for p in comparison.seeded(name, recipe, seeds)]
        trials = session.run_list(ledger, proposals, sweep, label)
        comparison.require_results(trials)
        return {name: trials[k * len(seeds) : (k + 1) * len(seeds)] for k, name in enumerate(recipes)}

    def loss(trials: Sequence[Trial]) -> float:
        """By the sweep's own objective, on the validation set."""
        sign = -1 if selection.direction(sweep.score) == "maximize" else 1
        return sign * statistics.fmean((selection.told(trial, [sweep.score]) or [0])[0] for trial in trials)

    results = retrain({leader.name: leader.recipe for leader in leaders}, "leaders")
    leaders = sorted(leaders, key=lambda leader: loss(results[leader.name]))
    winner = leaders[0]
    searched = session.run_list(ledger, comparison.control_search(winner.recipe), sweep, "control search")
    comparison.require_results(searched)
    control = min(searched, key=lambda trial: loss([trial])).recipe
    results |= retrain({"control": control, "paper schedule": comparison.paper_schedule(winner.recipe)}, "baselines")

    names = [*(leader.name for leader in leaders), "control", "paper schedule"]
    candidates = [comparison.summarise(name, results[name]) for name in names]
    for candidate in candidates:
        beside = candidate is not candidates[0]
        candidate["difference"] = (
            paired_difference(candidates[0]["accuracies"], candidate["accuracies"]) if beside else None
        )
        candidate["recipe"] = schedule.explicit(results[candidate["name"]][0].recipe).to_dict()
    return {
        "winner": winner.number,
        "trials": [leader.number for leader in leaders],
        "seeds": seeds,
        "candidates": candidates,
        "control_search": [
            {"name": trial.name, "validation": None if trial.diverged else trial.metrics["accuracy"]}
            for trial in searched
        ],
        "verdicts": [
            f"The winner is {winner.name}, by mean validation {sweep.score}. Paired differences in test accuracy:",
            *(verdict(f"{winner.name} minus {c['name']}", c["difference"]) for c in candidates[1:]),
            *(
                f"{c['name']} diverged on {c['diverged']} seeds, which count as chance."
                for c in candidates
                if c["diverged"]
            ),
        ],
    }
