"""The search methods that `benchmarks.search` compares.

A method takes a space, a sampler seed, a budget in FLOPs and a folder, and returns its `History`. Each runs one job at
a time, so that a run repeats exactly. All methods keep their windows in the same folder to save time, but each is
charged as if it were alone.
"""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from sortsweep.config import schedule
from sortsweep.config.loading import with_overrides
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.engine import cluster
from sortsweep.listener import Listener
from sortsweep.search import baselines, ranking
from sortsweep.search.distributions import decode, distributions, encode
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.proposers import ListProposer, Proposer, SearchProposer
from sortsweep.search.study import Study
from sortsweep.search.trial import Proposal
from sortsweep.store.windows import FolderStore
from sortsweep.training.curriculum import CurriculumRun
from sortsweep.training.runtime import choose_runtime
from sortsweep.training.window import Diverged

History = list[tuple[float, Recipe]]
"""After each job, the FLOPs spent so far and the recipe that the method would return."""
Method = Callable[[Space, int, float, Path], History]


def curriculum_run(recipe: Recipe, folder: Path) -> CurriculumRun:
    return CurriculumRun(recipe, choose_runtime(recipe, "cpu"), FolderStore(folder / "windows"))


def sortsweep_search(
    space: Space, seed: int, budget: float, folder: Path, sampler: str = "tpe", seeds: int = 1
) -> History:
    """Search with one of sortsweep's samplers."""
    if seeds > 1:
        trials = round(space.trials * (2 / 3))  # A race keeps a third of the budget for further seeds.
    else:
        trials = space.trials * 10  # With this many, the budget is what ends the sweep.
    sweep = space.sweep.model_copy(update={"seed": seed, "trials": trials, "sampler": sampler, "seeds": seeds})
    return _run_queue(space, partial(SearchProposer, replace(space, sweep=sweep)), budget, folder)


def paper_schedule(space: Space, seed: int, budget: float, folder: Path, advance_at: float | None = None) -> History:
    """Try the paper's schedule at five learning rates, with the start point's model and the space's largest budget."""
    most_iterations = max(sum(schedule.iterations(recipe.curriculum)) for recipe in space.sample(200))
    start = space.recipe_at(space.sweep.start_from[0] | {"curriculum.total_iterations": most_iterations})
    rates = np.geomspace(*space.ranges["training.lr"].extremes, 5)
    proposals = []
    for lr in rates[[2, 1, 3, 0, 4]]:  # From the middle outwards, since the budget may not last for all five.
        overrides = {"training.lr": lr, "curriculum.advance_at": advance_at}
        proposals.append(Proposal(with_overrides(baselines.paper_schedule(start), overrides)))
    return _run_queue(space, partial(ListProposer, proposals), budget, folder)


def _run_queue(space: Space, make_proposer: Callable[[Study], Proposer], budget: float, folder: Path) -> History:
    """Run a sweep in this process, without Ray or MLflow. A window that several jobs share is charged once."""
    history: History = []
    flops_by_window: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch, Study.create(Path(scratch), "search", ["accuracy"]) as study:
        queue = JobQueue(study, make_proposer(study), space.sweep, Listener(), on_change=lambda job: None)
        for job in iter(queue.next_job, None):
            try:
                flops_before = 0
                for window in curriculum_run(job.recipe, folder).each_window(need_model=False):
                    flops_by_window[window.key] = window.metrics["flops"] - flops_before
                    flops_before = window.metrics["flops"]
                    if sum(flops_by_window.values()) > budget:
                        return history
                    queue.window_done(job, window, tests=[])
                    if job.state != "running":
                        break
            except Diverged:
                queue.finish(job, "failed", diverged=True)
            best = ranking.best_trial(study.trials.values(), ["accuracy"])
            if best:
                history.append((sum(flops_by_window.values()), best.recipe))
    return history


def stock_tune(
    space: Space, seed: int, budget: float, folder: Path, random: bool = False, asha: bool = False
) -> History:
    """Search with Ray Tune's own OptunaSearch, from the same start point.

    The sampler is TPE unless `random` is set. ASHA halves the trials at a quarter and at a half of their steps.
    """

    def trainable(config: dict[str, Any]) -> None:
        from ray import tune

        recipe = space.recipe_at(decode(space.ranges, config))
        with suppress(Diverged):
            for window in curriculum_run(recipe, folder).each_window(need_model=False):
                percent = 100 * window.steps / schedule.total_steps(recipe)
                tune.report({**window.metrics, "percent": percent})

    with cluster.connect(None) as scratch:
        # Ray is imported only after `connect` has applied its settings.
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        class BudgetStopper(tune.Stopper):
            def __init__(self) -> None:
                self.flops_by_trial: dict[str, float] = {}

            def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
                self.flops_by_trial[trial_id] = result["flops"]
                return self.stop_all()

            def stop_all(self) -> bool:
                return sum(self.flops_by_trial.values()) > budget

        sampler = optuna.samplers.RandomSampler(seed) if random else optuna.samplers.TPESampler(seed=seed)
        start_points = [encode(space.ranges, point) for point in space.sweep.start_from]
        searcher = OptunaSearch(
            distributions(space.ranges), metric="accuracy", mode="max", points_to_evaluate=start_points, sampler=sampler
        )
        tune_config = tune.TuneConfig(
            mode="max",
            metric="accuracy",
            search_alg=searcher,
            scheduler=ASHAScheduler("percent", grace_period=25, reduction_factor=2) if asha else None,
            num_samples=-1,
            max_concurrent_trials=1,
            reuse_actors=True,
        )
        run_config = tune.RunConfig(storage_path=str(scratch / "tune"), stop=BudgetStopper(), verbose=0)
        results = tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()
        assert not results.errors
        return _history_of_tune_results(space, results)


def _history_of_tune_results(space: Space, results: Iterable[Any]) -> History:
    history: History = []
    complete: list[tuple[float, Recipe]] = []
    spent = 0.0
    for result in results:
        spent += result.metrics.get("flops", 0)
        if result.metrics.get("percent") == 100:
            recipe = space.recipe_at(decode(space.ranges, result.config))
            complete.append((result.metrics["accuracy"], recipe))
            _, best_recipe = max(complete, key=lambda pair: pair[0])
            history.append((spent, best_recipe))
    return history


SORTSWEEP_METHODS: dict[str, Method] = {
    "tpe": sortsweep_search,
    "tpe, seeds 3": partial(sortsweep_search, seeds=3),
    "branch": partial(sortsweep_search, sampler="branch"),
}
ALL_METHODS: dict[str, Method] = SORTSWEEP_METHODS | {
    "Tune + OptunaSearch": stock_tune,
    "the same + ASHA": partial(stock_tune, asha=True),
    "random": partial(stock_tune, random=True),
    "paper's schedule": paper_schedule,
    "the same, advance_at 0.9": partial(paper_schedule, advance_at=0.9),
}
