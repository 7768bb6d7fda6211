"""A table of docs/results.md: each file on five seeds, for three other hidden directions, and as its control.

    python -m benchmarks.results recipes/fast.yaml benchmarks/spaces/linear.yaml

A search space is tuned first. Like a sweep, this goes on where it stopped.
"""

import argparse
import statistics
from pathlib import Path

import sortsweep
from sortsweep.config.loading import load_recipe, load_space, with_overrides
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.listener import Listener
from sortsweep.runner.session import Session
from sortsweep.search.baselines import on_seeds, summarise
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder
from sortsweep.utils.formatting import format_interval


def recipe_of(file: Path, runs: Path) -> Recipe:
    if not load_space(file).ranges:
        return load_recipe(file)[0]
    return load_recipe(sortsweep.best(sortsweep.tune(file, runs=runs)["name"], runs=runs)["recipe"])[0]


def measure(name: str, recipe: Recipe, session: Session) -> None:
    """No seed here is the one that the search used."""
    groups = {
        "seeds": on_seeds(name, recipe, range(1, 6)),
        "directions": [
            on_seeds(f"direction {k}", with_overrides(recipe, {"task.direction": k}), [5 + k])[0] for k in (1, 2, 3)
        ],
        "control": on_seeds("control", with_overrides(recipe, {"curriculum.control": True}), (1, 2)),
    }
    with session.open(session.runs.root / "results" / name, f"results/{name}"):
        trials = session.run_list([proposal for group in groups.values() for proposal in group], Sweep(), name)
    for label, proposals in groups.items():
        group = [trial for trial in trials if trial.proposal in proposals]
        found = summarise(label, group)
        seconds = statistics.median(sum(window.seconds for window in trial.windows) for trial in group)
        print(
            f"{name}, {label}: {found['mean']:.4f} ({format_interval(found['interval'])}), "
            f"{[round(accuracy, 4) for accuracy in found['accuracies']]}, limits {found['precision_limits']}, "
            f"{found['flops']:.2g} FLOPs, {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--runs", type=Path, default=DEFAULT_RUNS)
    options = parser.parse_args()
    recipes = {file.stem: recipe_of(file, options.runs) for file in options.files}
    with Session(RunsFolder.at(options.runs), Listener()) as session:
        session.runs.create()
        for name, recipe in recipes.items():
            measure(name, recipe, session)
