"""A table of docs/results.md: each file on five seeds, for three other hidden directions, and as its control.

    python -m benchmarks.results recipes/fast.yaml benchmarks/spaces/linear.yaml

A search space is tuned first. Like a sweep, this goes on where it stopped.
"""

import argparse
import statistics
from pathlib import Path

import sortsweep
from sortsweep.config.loading import load_recipe, load_space, vary
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.config.words import show_interval
from sortsweep.folders import DEFAULT_RUNS, RunsFolder
from sortsweep.jobs.session import Session
from sortsweep.listener import Listener
from sortsweep.search.comparison import seeded, summarise


def recipe_of(file: Path, runs: Path) -> Recipe:
    if not load_space(file).ranges:
        return load_recipe(file)[0]
    return load_recipe(sortsweep.best(sortsweep.tune(file, runs=runs)["name"], runs=runs)["recipe"])[0]


def measure(name: str, recipe: Recipe, session: Session) -> None:
    """No seed here is the one that the search used."""
    groups = {
        "seeds": seeded(name, recipe, range(1, 6)),
        "directions": [seeded(f"direction {k}", vary(recipe, {"task.direction": k}), [5 + k])[0] for k in (1, 2, 3)],
        "control": seeded("control", vary(recipe, {"curriculum.control": True}), (1, 2)),
    }
    with session.open(session.runs.root / "results" / name, f"results/{name}"):
        trials = session.run_list([proposal for group in groups.values() for proposal in group], Sweep(), name)
    for label, proposals in groups.items():
        group = [trial for trial in trials if trial.proposal in proposals]
        found = summarise(label, group)
        seconds = statistics.median(sum(window.seconds for window in trial.windows) for trial in group)
        print(
            f"{name}, {label}: {found['mean']:.4f} ({show_interval(found['interval'])}), "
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
