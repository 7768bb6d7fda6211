"""`sweep.sampler: grid`: every point of a finite space once, in a shuffled order."""

from sortsweep.config.space import Params
from sortsweep.search.samplers.base import Sampler


class GridSampler(Sampler):
    def sample(self) -> Params | None:
        return self.next_grid_point()
