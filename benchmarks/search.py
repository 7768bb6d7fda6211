"""Search methods at equal FLOPs, each judged by the test accuracy of its answer on fresh seeds. It takes hours."""

import argparse
import json
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

from benchmarks import methods
from benchmarks.common import ROOT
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
FIRST_FRESH_SEED = 101
QUICK = {"training.sequences": 256, "training.compile": "never", "sweep.trials": 6, "evaluation.per_pixel": 1}
Scores = dict[str, list[list[float]]]
"""For each method and each of SHARES, one accuracy a sampler seed."""


def answers(space: Space, method: str, seed: int, folder: Path) -> list[Recipe]:
    """What the method returns after each of SHARES of the space's trials, at their mean cost."""
    budget = space.trials * statistics.fmean(cost.schedule_flops(recipe) or 0 for recipe in space.sample(500))
    if not (saved := folder / f"{method} {seed} {digest(space.to_dict())[:8]}.json").exists():
        history = methods.ALL[method](space, seed, budget, folder)
        saved.write_text(json.dumps([(spent, best.to_dict()) for spent, best in history]))
    found = json.loads(saved.read_text())
    # The first answer counts even if it came late, which is the same for every method.
    within = ([best for spent, best in found if spent <= share * budget] or [found[0][1]] for share in SHARES.values())
    return [Recipe.model_validate(best[-1]) for best in within]


def test_accuracy(recipe: Recipe, folder: Path) -> float:
    run = methods.curriculum(recipe, folder)
    try:
        run.run()
    except Diverged:
        return chance_accuracy(recipe) or 0
    return detailed_test(Evaluator(recipe, run.model.eval(), run.runtime.device), recipe.task.sigma_min)["accuracy"]


def measure(space: Space, options: argparse.Namespace, folder: Path) -> Scores:
    spawn, fresh = multiprocessing.get_context("spawn"), range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + options.fresh)
    with ProcessPoolExecutor(options.jobs, spawn) as pool:
        jobs = {
            (m, seed): pool.submit(answers, space, m, seed, folder) for m in options.methods for seed in options.seeds
        }
        found = {key: [recipe.model_dump_json() for recipe in job.result()] for key, job in jobs.items()}
        runs = [(text, seed) for text in dict.fromkeys(chain(*found.values())) for seed in fresh]
        recipes = [Recipe.model_validate_json(text).model_copy(update={"seed": seed}) for text, seed in runs]
        tested = dict(zip(runs, pool.map(partial(test_accuracy, folder=folder), recipes), strict=True))
    means = {key: [statistics.fmean(tested[text, seed] for seed in fresh) for text in found[key]] for key in found}
    return {m: [[means[m, seed][k] for seed in options.seeds] for k in range(len(SHARES))] for m in options.methods}


def show(name: str, scores: Scores, output: Path) -> None:
    print(f"\n| `{name}` | {' | '.join(SHARES)} |\n|{'---|' * (len(SHARES) + 1)}")
    figure, axes = plotting.new_figure(
        4.2, title=name, xlabel="share of the FLOPs", ylabel="test accuracy on fresh seeds"
    )
    for method, rows in scores.items():
        cells = (f"{statistics.fmean(row):.3f} ({min(row):.3f} to {max(row):.3f})" for row in rows)
        print(f"| {method} | {' | '.join(cells)} |", flush=True)
        style = "o-" if method in methods.OURS else "x--"
        axes.plot(list(SHARES.values()), [*map(statistics.fmean, rows)], style, label=method, alpha=0.8)
    axes.set_xticks(list(SHARES.values()), list(SHARES))
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    output.write_bytes(plotting.render(figure))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spaces", nargs="+", default=["lambda", "ranker"], help="of search_spaces/")
    parser.add_argument("--methods", nargs="+", default=list(methods.ALL), choices=list(methods.ALL))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="the samplers'")
    parser.add_argument("--fresh", type=int, default=2, help="training seeds that test each answer")
    parser.add_argument("--trials", type=int, help="the budget; default: the space's")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="one seed and tiny trials: minutes, and means nothing")
    parser.add_argument("--keep", type=Path, help="a folder for the trainings and plots, from which a run goes on")
    options = parser.parse_args()
    options.seeds = options.seeds[:1] if options.quick else options.seeds
    folder = (options.keep or Path(tempfile.mkdtemp(prefix="search-"))).resolve()
    (folder / "windows").mkdir(parents=True, exist_ok=True)
    overrides = (QUICK if options.quick else {}) | ({"sweep.trials": options.trials} if options.trials else {})
    for name in options.spaces:
        space = load_space(ROOT / f"search_spaces/{name}.yaml", overrides)
        show(f"{name}.yaml", measure(space, options, folder), folder / f"search_{name}.png")
    print(f"\nThe plots are in {folder}")


if __name__ == "__main__":
    main()
