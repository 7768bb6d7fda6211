"""The baselines of `benchmarks.search`: Ray Tune's own searchers and schedulers, with their default settings.

Tune starts a new worker for each search, which would spend seconds on importing torch. So its trainables pass each
window on to one lasting `Trainer`.
"""

import json
import random
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from benchmarks.methods import SHARES, History, Search, curriculum_run
from sortsweep.config import schedule
from sortsweep.config.schema import Recipe
from sortsweep.engine import cluster
from sortsweep.loop import Diverged
from sortsweep.search.distributions import decode, distributions
from sortsweep.utils.process import temporary_environment

PBT_WINDOWS = 6
"""Population-based training may change the dial and the rate this often. No space here allows more windows."""
_NO_LOG_FILES = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_GLOBAL_CHECKPOINT_S": "1000000000"}

Report = dict[str, float]
Setting = dict[str, float]
"""What population-based training mutates: `lr`, and the dial's `progress` from its easy end, 0, to its target, 1."""


class Trainer:
    """Trains one window at a time. The earlier windows of the training come from the store."""

    def begin(self, search: Search) -> None:
        self.search = search

    def train_point(self, config: dict[str, Any], number: int) -> Report | None:
        space = self.search.space
        return self._train(space.recipe_at(decode(space.ranges, config)), number)

    def train_settings(self, settings: list[Setting]) -> Report | None:
        return self._train(_recipe_of_settings(self.search, settings), len(settings))

    def _train(self, recipe: Recipe, number: int) -> Report | None:
        """Return the result of window `number`, or None if training diverges."""
        run = curriculum_run(recipe, self.search.folder)
        flops_before = 0
        try:
            for window in run.each_window(need_model=False):
                if window.number == number:
                    break
                flops_before = window.metrics["flops"]
        except Diverged:
            return None
        return {
            "loss": self.search.objective.loss(window.metrics),
            "flops": window.metrics["flops"],
            "window_flops": window.metrics["flops"] - flops_before,
            "percent": 100 * window.steps / schedule.total_steps(recipe),
        }


def _recipe_of_settings(search: Search, settings: list[Setting]) -> Recipe:
    """Windows of equal length with these settings. The last window is on the target, and later ones are stand-ins."""
    recipe = search.space.recipe_at({})
    (dial,) = recipe.task.all_dials()
    padded = settings + settings[-1:] * (PBT_WINDOWS - len(settings))
    values = [dial.between(dial.easy, dial.target, setting["progress"]) for setting in padded[:-1]]
    counts = schedule.apportion(sum(schedule.lengths(recipe.curriculum)), [1] * PBT_WINDOWS)
    dials = [{dial.name: value} for value in [*values, dial.target]]
    return schedule.with_windows(recipe, dials, counts, [setting["lr"] for setting in padded])


class TuneBaselines:
    """Runs searches on a Ray cluster that is already up. Ray is imported only after `connect` applied its settings."""

    def __init__(self, scratch: Path) -> None:
        import ray

        self.scratch = scratch
        self.trainer = ray.remote(Trainer).options(num_cpus=0).remote()

    def optuna_search(self, search: Search, random_points: bool = False, asha: bool = False) -> History:
        """Search with OptunaSearch. ASHA halves the trials at a quarter and at a half of their steps."""
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        trainer = self.trainer
        ranges = search.space.ranges

        def trainable(config: dict[str, Any]) -> None:
            import ray

            for number in range(1, config["curriculum.windows"] + 1):
                report = ray.get(trainer.train_point.remote(config, number))
                tune.report(report or {"loss": 1e30, "flops": 0, "percent": 0})
                if report is None:
                    return

        class BudgetStopper(tune.Stopper):
            def __init__(self) -> None:
                self.flops_by_trial: dict[str, float] = {}

            def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
                self.flops_by_trial[trial_id] = max(result["flops"], self.flops_by_trial.get(trial_id, 0))
                return self.stop_all()

            def stop_all(self) -> bool:
                return sum(self.flops_by_trial.values()) > search.budget

        sampler_class = optuna.samplers.RandomSampler if random_points else optuna.samplers.TPESampler
        sampler = sampler_class(seed=search.space.sweep.seed)
        results = self._fit(
            search,
            trainable,
            stop=BudgetStopper(),
            search_alg=OptunaSearch(distributions(ranges), metric="loss", mode="min", sampler=sampler),
            scheduler=ASHAScheduler("percent", grace_period=25, reduction_factor=2) if asha else None,
            num_samples=-1,
            max_concurrent_trials=1,
        )

        history: History = []
        complete: list[tuple[float, Recipe]] = []
        spent = 0.0
        for result in results:
            spent += result.metrics.get("flops", 0)
            if result.metrics.get("percent") == 100:
                complete.append((result.metrics["loss"], search.space.recipe_at(decode(ranges, result.config))))
                _, best_recipe = min(complete, key=lambda pair: pair[0])
                history.append((spent, best_recipe))
        return history

    def population_based(self, search: Search) -> History:
        """A population has no answer before it ends, so each share of the budget gets a population of its own size."""
        history: History = []
        for share in SHARES.values():
            size = round(share * search.space.trials)
            history.append((share * search.budget, self._train_population(search, size)))
        return history

    def _train_population(self, search: Search, size: int) -> Recipe:
        """Return the schedule along which the best member of a population was trained."""
        import ray
        from ray import tune
        from ray.tune.schedulers import PopulationBasedTraining

        trainer = self.trainer
        windows = PBT_WINDOWS

        class Member(tune.Trainable):
            """A member's checkpoint is its list of settings, which leads to its weights in the store."""

            def setup(self, config: Setting) -> None:
                self.settings: list[Setting] = []

            def reset_config(self, new_config: Setting) -> bool:
                self.settings = []
                return True

            def step(self) -> dict[str, Any]:
                self.settings = [*self.settings, dict(self.config)]
                report = ray.get(trainer.train_settings.remote(self.settings)) or {"loss": 1e30}
                return {**report, "settings": json.dumps(self.settings), "done": len(self.settings) == windows}

            def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
                return {"settings": self.settings}

            def load_checkpoint(self, checkpoint: Any) -> None:
                self.settings = checkpoint["settings"]

        # Tune's population-based training draws from the global generators.
        random.seed(search.space.sweep.seed)
        np.random.seed(search.space.sweep.seed)
        domains = {"lr": tune.loguniform(*search.space.ranges["training.lr"].extremes), "progress": tune.uniform(0, 1)}
        scheduler = PopulationBasedTraining(
            time_attr="training_iteration",
            perturbation_interval=1,
            hyperparam_mutations=domains,
            custom_explore_fn=lambda config: config | {"progress": min(config["progress"], 1)},
            log_config=False,
            synch=True,
        )
        # A member reserves every core, so that the members take turns in one worker.
        member = tune.with_resources(Member, {"cpu": ray.cluster_resources()["CPU"]})
        results = self._fit(search, member, param_space=domains, scheduler=scheduler, num_samples=size)
        return _recipe_of_settings(search, json.loads(results.get_best_result().metrics["settings"]))

    def _fit(self, search: Search, trainable: Any, stop: Any = None, param_space: Any = None, **options: Any) -> Any:
        import ray
        from ray import tune

        ray.get(self.trainer.begin.remote(search))
        with tempfile.TemporaryDirectory(dir=self.scratch) as storage:
            results = tune.Tuner(
                trainable,
                param_space=param_space,
                tune_config=tune.TuneConfig(metric="loss", mode="min", reuse_actors=True, **options),
                run_config=tune.RunConfig(storage_path=storage, stop=stop, verbose=0),
            ).fit()
        assert not results.errors, results.errors
        return results


@contextmanager
def tune_baselines() -> Iterator[TuneBaselines]:
    with temporary_environment(_NO_LOG_FILES), cluster.connect(None) as scratch:
        yield TuneBaselines(scratch)
