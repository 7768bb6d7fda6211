"""Measure recipes for docs/results.md: each on five seeds, on three other hidden directions, and beside a fair control.

    python -m benchmarks.results recipes/fast.yaml benchmarks/spaces/linear.yaml

A search space is tuned first, and its best recipe is measured. The same command resumes an interrupted run.
"""

import argparse
import statistics
from pathlib import Path

import sortsweep
from sortsweep.config.loading import load_recipe, load_space, with_overrides
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.listener import Listener
from sortsweep.runner.session import Session
from sortsweep.search.baselines import ACCURACY, control_of, on_seeds, summarise, without_restarts
from sortsweep.search.rate_search import RateSearch, finish_searches, open_sides_warning
from sortsweep.search.trial import Job, Proposal
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder
from sortsweep.utils.formatting import format_interval


def recipe_of(file: Path, runs: Path) -> Recipe:
    """Load the recipe in `file`. If the file is a search space, tune it and return its best recipe."""
    source = file
    if load_space(file).ranges:
        sweep_name = sortsweep.tune(file, runs=runs)["name"]
        source = sortsweep.best(sweep_name, runs=runs)["recipe"]
    recipe, _ = load_recipe(source)
    return recipe


def validation_accuracy(job: Job) -> float:
    return job.metrics["accuracy"]


def fair_control(name: str, recipe: Recipe, session: Session) -> Recipe:
    """Search the control's rate on the recipe's own seed, with and without restarts, and return the best of all."""
    control = control_of(recipe, 1)
    kinds = (
        {"restarts": control, "one curve": without_restarts(control)}
        if control != without_restarts(control)
        else {"": control}
    )
    searches = [
        RateSearch(kind, ACCURACY, 2, lambda multiple, _, label=label: f"control {label}, {multiple:g} times the rate")
        for label, kind in kinds.items()
    ]
    finish_searches(searches, lambda proposals: session.run_list(proposals, Sweep(), f"{name}, control search"))
    for search in searches:
        for job in search.jobs:
            print(f"{name}, {job.name}: validation accuracy {validation_accuracy(job):.4f}", flush=True)
    best_search = max(searches, key=lambda search: validation_accuracy(search.ranked_jobs()[0]))
    if best_search.open_sides():
        print(f"{name}: {open_sides_warning('control', best_search.open_sides())}", flush=True)
    return best_search.ranked_jobs()[0].recipe


def proposal_groups(name: str, recipe: Recipe, tuned_control: Recipe) -> dict[str, list[Proposal]]:
    """Return the trainings behind each line of the output. None of them has the seed that the search used."""
    directions = []
    for direction in (1, 2, 3):
        redirected = with_overrides(recipe, {"task.direction": direction})
        directions += on_seeds(f"direction {direction}", redirected, [5 + direction])
    # Where a control learns only by luck, one seed tunes its rate badly, so it also runs at the recipe's own rates.
    control = with_overrides(recipe, {"curriculum.control": True})
    return {
        "seeds": on_seeds(name, recipe, range(1, 6)),
        "directions": directions,
        "control": on_seeds("control", control, (1, 2)),
        "fair control": on_seeds("fair control", tuned_control, (1, 2)),
    }


def measure(name: str, recipe: Recipe, session: Session) -> None:
    with session.open(session.runs.root / "results" / name, f"results/{name}"):
        groups = proposal_groups(name, recipe, fair_control(name, recipe, session))
        all_proposals = [proposal for proposals in groups.values() for proposal in proposals]
        jobs = session.run_list(all_proposals, Sweep(), name)
    for label, proposals in groups.items():
        print_group(name, label, [job for job in jobs if job.proposal in proposals])


def print_group(name: str, label: str, jobs: list[Job]) -> None:
    summary = summarise(label, jobs)
    accuracies = [round(accuracy, 4) for accuracy in summary["accuracies"]]
    seconds = statistics.median(sum(window.seconds for window in job.windows) for job in jobs)
    print(
        f"{name}, {label}: {summary['mean']:.4f} ({format_interval(summary['interval'])}), "
        f"{accuracies}, limits {summary['precision_limits']}, "
        f"{summary['flops']:.2g} FLOPs, {seconds:.0f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="recipes or search spaces")
    parser.add_argument("--runs", type=Path, default=DEFAULT_RUNS, help="the runs folder")
    options = parser.parse_args()
    recipes = {file.stem: recipe_of(file, options.runs) for file in options.files}
    with Session(RunsFolder.at(options.runs), Listener()) as session:
        session.runs.create()
        for name, recipe in recipes.items():
            measure(name, recipe, session)


if __name__ == "__main__":
    main()
