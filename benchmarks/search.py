"""Compare search methods from a cold start, by the test score of their answers on fresh seeds. Takes over an hour.

Each search is saved in the folder `--keep` as it ends. So the same command resumes, and several commands with
different `--tasks` can run side by side.
"""

import argparse
import json
import math
import statistics
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.common import ROOT
from benchmarks.methods import SHARES, History, Search, curriculum_run, sortsweep_search
from benchmarks.tune_baselines import TuneBaselines, tune_baselines
from sortsweep.config.loading import load_space
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.reports import plotting
from sortsweep.trainer.flops import training_flops
from sortsweep.trainer.scoring import Evaluator, detailed_test
from sortsweep.utils import files

TASKS = ["parity", "addition", "noisy_digits", "paper"]
SAMPLERS = ["auto", "tpe"]
BASELINES: dict[str, Callable[[TuneBaselines, Search], History]] = {
    "random search": partial(TuneBaselines.optuna_search, random_points=True),
    "Tune with OptunaSearch": TuneBaselines.optuna_search,
    "the same with ASHA": partial(TuneBaselines.optuna_search, asha=True),
    "Tune's PBT": TuneBaselines.population_based,
}
FIRST_FRESH_SEED = 10_000

Scores = dict[str, list[list[float]]]
"""For each method, a row for each search. A row has the score of the answer at each of `SHARES`."""


def space_of(task: str, seed: int = 0) -> Space:
    """Each search has its own seed, both for its sampler and for its trainings."""
    return load_space(ROOT / f"benchmarks/spaces/cold_{task}.yaml", {"seed": seed, "sweep.seed": seed})


@cache
def budget_of(task: str) -> float:
    """Return the FLOPs of the space's number of trials, at their mean cost."""
    space = space_of(task)
    return space.trials * statistics.fmean(training_flops(recipe) for recipe in space.sample(200))


def answer_at(share: float, search: Search, history: History) -> Recipe:
    """For every method alike, the first answer counts even if it came too late for this share of the budget."""
    _, answer = history[0]
    for spent, recipe in history:
        if spent <= share * search.budget:
            answer = recipe
    return answer


def fresh_score(recipe: Recipe, search: Search, count: int) -> float:
    """Return the recipe's mean test score on `count` seeds. All methods get the same ones, and each search others."""
    first_seed = FIRST_FRESH_SEED + count * search.space.sweep.seed
    scores = []
    for seed in range(first_seed, first_seed + count):
        run = curriculum_run(recipe.model_copy(update={"seed": seed}), search.folder)
        run.run()
        with run.runtime.active():
            evaluator = Evaluator(run.recipe, run.model.eval(), run.runtime.device)
            scores.append(search.objective.value(detailed_test(evaluator, recipe.task.targets)))
    return statistics.fmean(scores)


def measure(task: str, options: argparse.Namespace, folder: Path, ray: Callable[[], TuneBaselines]) -> Scores:
    scores: Scores = {method: [] for method in options.methods}
    for seed in range(options.first_seed, options.first_seed + options.searches):
        search = Search(space_of(task, seed), budget_of(task), folder)
        for method in options.methods:
            name = f"{task} {method} {seed} {files.digest([search.space.to_dict(), options.fresh])[:8]}.json"
            if not (folder / name).exists():
                history = BASELINES[method](ray(), search) if method in BASELINES else sortsweep_search(search, method)
                answers = [answer_at(share, search, history) for share in SHARES.values()]
                row = [fresh_score(answer, search, options.fresh) for answer in answers]
                files.write_json(folder / name, {"scores": row, "answers": [answer.to_dict() for answer in answers]})
            scores[method].append(json.loads((folder / name).read_text())["scores"])
    return scores


def means_and_errors(rows: list[list[float]]) -> tuple[list[float], list[float]]:
    """Return the mean over the searches at each share of the budget, and its standard error."""
    columns = list(zip(*rows, strict=True))
    means = [statistics.fmean(column) for column in columns]
    errors = [statistics.stdev(column) / math.sqrt(len(column)) if len(rows) > 1 else math.nan for column in columns]
    return means, errors


def print_table(task: str, scores: Scores) -> None:
    print(f"\n| {task}, test {space_of(task).sweep.main_objective.metric} | {' | '.join(SHARES)} |")
    print("|" + "---|" * (len(SHARES) + 1))
    for method, rows in scores.items():
        cells = [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(*means_and_errors(rows), strict=True)]
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


def plot(scores_by_task: dict[str, Scores], output: Path) -> None:
    figure = Figure(figsize=(8, 6.6), layout="constrained")
    for place, (task, scores) in enumerate(scores_by_task.items(), start=1):
        axes = figure.add_subplot(2, 2, place)
        objective = space_of(task).sweep.main_objective
        flops = [share * budget_of(task) for share in SHARES.values()]
        for index, (method, rows) in enumerate(scores.items()):
            means, errors = means_and_errors(rows)
            # Each method is shifted a little, so that the error bars do not hide each other.
            shifted = [value * 1.02 ** (index - len(scores) // 2) for value in flops]
            style = "x--" if method in BASELINES else "o-"
            axes.errorbar(shifted, means, errors, fmt=style, label=method, linewidth=2.5 if method == "auto" else 1)
        better = "higher" if objective.maximize else "lower"
        axes.set(title=task, xscale="log", xlabel="FLOPs spent", ylabel=f"test {objective.metric} ({better} is better)")
        axes.set_xticks(flops, [f"{value:.1e}" for value in flops])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    output.write_bytes(plotting.render(figure, dpi=120))


def main() -> None:
    methods = [*SAMPLERS, *BASELINES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--methods", nargs="+", default=methods, help=f"any of {methods}, or another sampler")
    parser.add_argument("--searches", type=int, default=10, help="how many searches each method runs on each task")
    parser.add_argument("--first-seed", type=int, default=1, help="the seed of the first search")
    parser.add_argument("--fresh", type=int, default=2, help="how many training seeds test each answer")
    parser.add_argument("--keep", type=Path, help="a folder for the trainings, the results and the plot")
    options = parser.parse_args()
    folder = (options.keep or Path(tempfile.mkdtemp(prefix="search-"))).resolve()
    (folder / "windows").mkdir(parents=True, exist_ok=True)

    scores_by_task = {}
    with ExitStack() as stack:
        ray = cache(lambda: stack.enter_context(tune_baselines()))  # Ray starts only if a baseline has yet to run.
        for task in options.tasks:
            scores_by_task[task] = measure(task, options, folder, ray)
            print_table(task, scores_by_task[task])
    plot(scores_by_task, folder / "search.png")
    print(f"\nThe plot is {folder / 'search.png'}")


if __name__ == "__main__":
    main()
