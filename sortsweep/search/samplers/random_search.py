"""`sweep.sampler: random`: every point is drawn at random, whatever the results so far."""

import optuna

from sortsweep.search.samplers.base import Sampler


class RandomSampler(Sampler):
    def optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.RandomSampler(seed)
