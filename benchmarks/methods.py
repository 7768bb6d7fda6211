"""The search methods of `benchmarks.search`. Each runs one trial at a time, so that a run repeats exactly.

All keep their windows in one folder to save time, but each is charged as if it were alone.
"""

import tempfile
from collections.abc import Callable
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
"""After each trial, the FLOPs spent and the recipe that the method would return."""


def curriculum(recipe: Recipe, folder: Path) -> CurriculumRun:
    return CurriculumRun(recipe, choose_runtime(recipe, "cpu"), FolderStore(folder / "windows"))


def drive(space: Space, proposer: Callable[[Study], Proposer], budget: float, folder: Path) -> History:
    """A sweep without Ray or MLflow. A window that its trials share is paid once."""
    history, paid = History(), dict[str, float]()
    with tempfile.TemporaryDirectory() as scratch, Study.create(Path(scratch), "search", ["accuracy"]) as study:
        queue = JobQueue(study, proposer(study), space.sweep, Listener(), lambda trial: None)
        while trial := queue.next_job():
            try:
                before = 0
                for window in curriculum(trial.recipe, folder).each_window(need_model=False):
                    paid[window.key], before = window.metrics["flops"] - before, window.metrics["flops"]
                    if sum(paid.values()) > budget:
                        return history
                    queue.window_done(trial, window, [])
                    if trial.state != "running":
                        break
            except Diverged:
                queue.finish(trial, "failed", diverged=True)
            if best := ranking.best_trial(study.trials.values(), ["accuracy"]):
                history.append((sum(paid.values()), best.recipe))
    return history


def ours(space: Space, seed: int, budget: float, folder: Path, sampler: str = "tpe", seeds: int = 1) -> History:
    """A race keeps a third of the budget for further seeds. Otherwise the budget ends the sweep."""
    trials = round(space.trials * (2 / 3 if seeds > 1 else 10))
    sweep = space.sweep.model_copy(update={"seed": seed, "trials": trials, "sampler": sampler, "seeds": seeds})
    return drive(space, partial(SearchProposer, replace(space, sweep=sweep)), budget, folder)


def papers(space: Space, seed: int, budget: float, folder: Path, advance_at: float | None = None) -> History:
    """The paper's schedule for the start point's model, at the space's largest budget, over five of its rates."""
    longest = max(sum(schedule.iterations(recipe.curriculum)) for recipe in space.sample(200))
    start = space.recipe_at(space.sweep.start_from[0] | {"curriculum.total_iterations": longest})
    rates = np.geomspace(*space.ranges["training.lr"].extremes, 5)[[2, 1, 3, 0, 4]]
    varied = ({"training.lr": lr, "curriculum.advance_at": advance_at} for lr in rates)
    proposals = [Proposal(with_overrides(baselines.paper_schedule(start), changes)) for changes in varied]
    return drive(space, partial(ListProposer, proposals), budget, folder)


def stock(space: Space, seed: int, budget: float, folder: Path, learns: bool = True, asha: bool = False) -> History:
    """Ray Tune with OptunaSearch, given the same start point. ASHA halves at a quarter and a half of a trial."""

    def trainable(config: dict[str, Any]) -> None:
        from ray import tune

        recipe = space.recipe_at(decode(space.ranges, config))
        with suppress(Diverged):
            for window in curriculum(recipe, folder).each_window(need_model=False):
                tune.report({**window.metrics, "percent": 100 * window.steps / schedule.total_steps(recipe)})

    with cluster.connect(None) as scratch:
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        class Budget(tune.Stopper):
            def __init__(self) -> None:
                self.spent: dict[str, float] = {}

            def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
                self.spent[trial_id] = result["flops"]
                return self.stop_all()

            def stop_all(self) -> bool:
                return sum(self.spent.values()) > budget

        sampler = optuna.samplers.TPESampler(seed=seed) if learns else optuna.samplers.RandomSampler(seed)
        starts = [encode(space.ranges, point) for point in space.sweep.start_from]
        search = OptunaSearch(distributions(space.ranges), "accuracy", "max", starts, sampler)
        scheduler = ASHAScheduler("percent", grace_period=25, reduction_factor=2) if asha else None
        results = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                "max", "accuracy", search, scheduler, num_samples=-1, max_concurrent_trials=1, reuse_actors=True
            ),
            run_config=tune.RunConfig(storage_path=str(scratch / "tune"), stop=Budget(), verbose=0),
        ).fit()
        assert not results.errors
        history, spent, scores = History(), 0.0, list[tuple[float, Recipe]]()
        for result in results:
            spent += result.metrics.get("flops", 0)
            if result.metrics.get("percent") == 100:
                scores.append((result.metrics["accuracy"], space.recipe_at(decode(space.ranges, result.config))))
                history.append((spent, max(scores, key=lambda pair: pair[0])[1]))
    return history


Method = Callable[[Space, int, float, Path], History]
OURS: dict[str, Method] = {
    "tpe": ours,
    "tpe, seeds 3": partial(ours, seeds=3),
    "branch": partial(ours, sampler="branch"),
}
ALL: dict[str, Method] = OURS | {
    "Tune + OptunaSearch": stock,
    "the same + ASHA": partial(stock, asha=True),
    "random": partial(stock, learns=False),
    "paper's schedule": papers,
    "the same, advance_at 0.9": partial(papers, advance_at=0.9),
}
