"""`confirm`: is the winner more than luck, and more than its baselines?"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from sortsweep.config import schedule
from sortsweep.config.fields import metric_of
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import Candidate, Confirmation
from sortsweep.runner.publishing import attachments, publish
from sortsweep.runner.session import Session
from sortsweep.search import baselines, ranking
from sortsweep.search.intervals import paired_difference, verdict
from sortsweep.search.study import read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Trial
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.process import restore_process_state


@restore_process_state()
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
) -> Confirmation:
    """Retrain the `top` trials on fresh seeds, beside the winner's control and the paper's schedule."""
    if not (1 <= top <= 1000 and 1 <= seeds <= 1000):
        raise BadInput(f"--top and --seeds must be from 1 to 1000, but are {top} and {seeds}")
    runs_folder, listener = RunsFolder.at(runs), listener or Listener()
    folder = SweepFolder.find(runs_folder, sweep)
    session = Session(runs_folder, listener, address, tracking_uri, retry_failed)
    with folder.lock():
        trials = read_trials(folder.path)
        folder.update_file_paths(trials)
        leaders = ranking.rank_trials(trials, folder.space.sweep.objectives)[:top]
        if not leaders:
            raise SortsweepError(f"no trial of {folder.name!r} has finished, so there is nothing to confirm")
        listener.log_to(folder.path / "sweep.log")
        listener.say(f"Confirming {len(leaders)} trials and 3 baselines on {seeds} seeds, after a search for rates.")
        with session, session.open(folder.confirmation_folder, f"{folder.name}/confirm"):
            first = leaders[0].recipe.seed + max(len(trial.jobs) for trial in trials)
            result = _compare(session, folder, leaders, [(first + k) % 2**63 for k in range(seeds)])
            result["chosen_among"] = [trial.number for trial in trials if trial.state == "complete"]
            files.write_json(folder.confirmation_file, result)
            folder.write_best(trials)
    publish(folder, runs_folder, tracking_uri, listener, lambda: attachments(folder, runs_folder))
    return result


def _compare(session: Session, folder: SweepFolder, leaders: list[Trial], seeds: list[int]) -> Confirmation:
    sweep = folder.space.sweep

    def retrain(recipes: dict[str, Recipe], label: str) -> dict[str, list[Job]]:
        proposals = [p for name, recipe in recipes.items() for p in baselines.on_seeds(name, recipe, seeds)]
        trials = session.run_list(proposals, sweep, label)
        return {name: trials[k * len(seeds) : (k + 1) * len(seeds)] for k, name in enumerate(recipes)}

    def loss(trials: Sequence[Job]) -> float:
        """By the sweep's own objective, on the validation set."""
        return statistics.fmean(ranking.objective_loss(trial.metrics, sweep.score) for trial in trials)

    results = retrain({leader.name: leader.schedule for leader in leaders}, "leaders")
    leaders = ranking.rank_trials([replace(leader, fresh=results[leader.name]) for leader in leaders], sweep.objectives)
    winner = leaders[0]
    kinds = baselines.control_search(winner.schedule)
    searched = session.run_list([proposal for kind in kinds.values() for proposal in kind], sweep, "control search")
    controls = {
        f"control, {name}": min((t for t in searched if t.proposal in kind), key=lambda t: loss([t])).recipe
        for name, kind in kinds.items()
    }
    results |= retrain(controls | {"paper schedule": baselines.paper_schedule(winner.schedule)}, "baselines")
    # Between the kinds, one seed would choose by luck.
    fair, weaker = sorted(controls, key=lambda name: loss(results[name]))
    results["control"] = results[fair]
    means = [statistics.fmean(map(baselines.validation_accuracy, results[name])) for name in (fair, weaker)]

    candidates: list[Candidate] = []
    for name in [*(leader.name for leader in leaders), "control", "paper schedule"]:
        found, recipe = baselines.summarise(name, results[name]), schedule.with_explicit_lists(results[name][0].recipe)
        difference = paired_difference(candidates[0]["accuracies"], found["accuracies"]) if candidates else None
        candidates.append({**found, "difference": difference, "recipe": recipe.to_dict()})
    return {
        "sweep": folder.name,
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
            *(verdict(f"{winner.name} minus {c['name']}", c["difference"]) for c in candidates if c["difference"]),
            *_own_verdicts(sweep.score, {c["name"]: results[c["name"]] for c in candidates}),
            f"The control has {fair.partition(', ')[2]}, with a validation accuracy of {means[0]:.4f}. "
            f"With {weaker.partition(', ')[2]} it has {means[1]:.4f}.",
            *(
                f"{c['name']} diverged on {c['diverged']} seeds, which count as chance."
                for c in candidates
                if c["diverged"]
            ),
        ],
    }


def _own_verdicts(objective: str, results: dict[str, list[Job]]) -> list[str]:
    """The same differences in a task's own metric, where no seed diverged."""
    metric, (winner, *others) = metric_of(objective), results
    whole = {name: trials for name, trials in results.items() if not any(trial.diverged for trial in trials)}
    if metric == objective or winner not in whole:
        return []
    values = {
        name: [ranking.objective_value(trial.tests[-1], objective) for trial in trials]
        for name, trials in whole.items()
    }
    return [
        verdict(f"{winner} minus {name}, in test {metric}", paired_difference(values[winner], values[name], math.inf))
        for name in others
        if name in whole
    ]
