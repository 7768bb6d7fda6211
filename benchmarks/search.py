"""Compare search methods at equal FLOPs, by the test accuracy of each method's answer on fresh seeds. Takes hours."""

import argparse
import json
import multiprocessing
import statistics
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.common import ROOT
from benchmarks.methods import ALL_METHODS, SORTSWEEP_METHODS, curriculum_run
from sortsweep.config import cost
from sortsweep.config.loading import load_space
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.reports import plotting
from sortsweep.search.trial import chance_accuracy
from sortsweep.tasks.scoring import Evaluator, detailed_test
from sortsweep.training.window import Diverged
from sortsweep.utils.files import digest

SHARES = {"a third": 1 / 3, "two thirds": 2 / 3, "all": 1.0}
"""The shares of the budget after which a method's answer is judged."""
FIRST_FRESH_SEED = 101
QUICK = {"training.sequences": 256, "training.compile": "never", "sweep.trials": 6, "evaluation.per_pixel": 1}
Scores = dict[str, list[list[float]]]
"""For each method, a row for each of `SHARES`. A row has one accuracy for each sampler seed."""


def answers(space: Space, method: str, seed: int, folder: Path) -> list[Recipe]:
    """Return the recipe that a method has chosen after each of `SHARES` of the budget.

    The budget is the space's number of trials at their mean cost. The method's history is kept in `folder` for reuse.
    """
    mean_flops = statistics.fmean(cost.schedule_flops(recipe) or 0 for recipe in space.sample(500))
    budget = space.trials * mean_flops
    history_file = folder / f"{method} {seed} {digest(space.to_dict())[:8]}.json"
    if not history_file.exists():
        history = ALL_METHODS[method](space, seed, budget, folder)
        history_file.write_text(json.dumps([(spent, best.to_dict()) for spent, best in history]))
    stored_history = json.loads(history_file.read_text())

    recipes = []
    for share in SHARES.values():
        # For every method alike, the first answer counts even if it came too late for this share.
        _, answer = stored_history[0]
        for spent, best in stored_history:
            if spent <= share * budget:
                answer = best
        recipes.append(Recipe.model_validate(answer))
    return recipes


def train_and_test(recipe: Recipe, folder: Path) -> float:
    """Return the recipe's test accuracy on the target window. A training that diverges scores chance."""
    run = curriculum_run(recipe, folder)
    try:
        run.run()
    except Diverged:
        return chance_accuracy(recipe) or 0
    evaluator = Evaluator(recipe, run.model.eval(), run.runtime.device)
    return detailed_test(evaluator, {"lambda": recipe.task.sigma_min})["accuracy"]


def fresh_accuracies(recipes_as_json: list[str], seeds: range, folder: Path, pool: Executor) -> dict[str, float]:
    """Return each recipe's mean test accuracy over `seeds`. A recipe that is listed twice is trained only once."""
    distinct = list(dict.fromkeys(recipes_as_json))
    trainings = [(text, seed) for text in distinct for seed in seeds]
    recipes = [Recipe.model_validate_json(text).model_copy(update={"seed": seed}) for text, seed in trainings]
    accuracies = dict(zip(trainings, pool.map(partial(train_and_test, folder=folder), recipes), strict=True))
    return {text: statistics.fmean(accuracies[text, seed] for seed in seeds) for text in distinct}


def measure(space: Space, options: argparse.Namespace, folder: Path) -> Scores:
    fresh_seeds = range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + options.fresh)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        searches = {}
        for method in options.methods:
            for seed in options.seeds:
                searches[method, seed] = pool.submit(answers, space, method, seed, folder)
        # A recipe's JSON serves as its key.
        chosen = {key: [recipe.model_dump_json() for recipe in search.result()] for key, search in searches.items()}
        all_chosen = [text for texts in chosen.values() for text in texts]
        accuracy_of = fresh_accuracies(all_chosen, fresh_seeds, folder, pool)

    scores: Scores = {}
    for method in options.methods:
        scores[method] = []
        for share_index in range(len(SHARES)):
            row = [accuracy_of[chosen[method, seed][share_index]] for seed in options.seeds]
            scores[method].append(row)
    return scores


def print_table(name: str, scores: Scores) -> None:
    print(f"\n| `{name}` | {' | '.join(SHARES)} |")
    print("|" + "---|" * (len(SHARES) + 1))
    for method, rows in scores.items():
        cells = [f"{statistics.fmean(row):.3f} ({min(row):.3f} to {max(row):.3f})" for row in rows]
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


def plot(name: str, scores: Scores, output: Path) -> None:
    figure, axes = plotting.new_figure(
        4.2, title=name, xlabel="share of the FLOPs", ylabel="test accuracy on fresh seeds"
    )
    for method, rows in scores.items():
        means = [statistics.fmean(row) for row in rows]
        style = "o-" if method in SORTSWEEP_METHODS else "x--"
        axes.plot(list(SHARES.values()), means, style, label=method, alpha=0.8)
    axes.set_xticks(list(SHARES.values()), list(SHARES))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    output.write_bytes(plotting.render(figure))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spaces", nargs="+", default=["lambda", "ranker"], help="names of files in search_spaces/")
    parser.add_argument("--methods", nargs="+", default=list(ALL_METHODS), choices=list(ALL_METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="the samplers' seeds")
    parser.add_argument("--fresh", type=int, default=2, help="how many training seeds test each answer")
    parser.add_argument("--trials", type=int, help="the budget, in average trials (default: the space's trials)")
    parser.add_argument("--jobs", type=int, default=2, help="how many processes to use")
    parser.add_argument("--quick", action="store_true", help="try the script in minutes, with meaningless scores")
    parser.add_argument("--keep", type=Path, help="a folder for the trainings and plots, from which a run can resume")
    options = parser.parse_args()

    overrides = {}
    if options.quick:
        options.seeds = options.seeds[:1]
        overrides.update(QUICK)
    if options.trials:
        overrides["sweep.trials"] = options.trials
    folder = (options.keep or Path(tempfile.mkdtemp(prefix="search-"))).resolve()
    (folder / "windows").mkdir(parents=True, exist_ok=True)

    for name in options.spaces:
        space = load_space(ROOT / f"search_spaces/{name}.yaml", overrides)
        scores = measure(space, options, folder)
        print_table(f"{name}.yaml", scores)
        plot(f"{name}.yaml", scores, folder / f"search_{name}.png")
    print(f"\nThe plots are in {folder}")


if __name__ == "__main__":
    main()
