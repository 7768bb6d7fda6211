"""`sweep.sampler: tpe`: Optuna's tree-structured Parzen estimator, which samples near the best points so far."""

import optuna

from sortsweep.search.samplers.base import Sampler


class TpeSampler(Sampler):
    learns = True

    def optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        # Optuna's default of 10 random trials would leave a small sweep without any search.
        random_trials = min(max(len(self.space.ranges), 4), 6)
        # Optuna 4 has other defaults for the last two options.
        is_single = len(self.study.objectives) == 1
        return optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=random_trials, constant_liar=True, multivariate=is_single
        )
