"""The table of samplers that `sweep.sampler` can name. The samplers themselves are in `search/samplers/`.

The table is here so that a file can be checked without importing Optuna.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class SamplerEntry:
    path: str
    """`module:Class`, within `sortsweep.search.samplers`."""
    walks_grid: bool = False
    """The sampler tries every point. Every range must be finite, and `sweep.trials` defaults to the grid's size."""
    leaves_space: bool = False
    """The sampler also proposes schedules that are not points of the space, so a small space does not limit it."""


SAMPLERS = {
    "auto": SamplerEntry("auto:AutoSampler", leaves_space=True),
    "tpe": SamplerEntry("tpe:TpeSampler"),
    "branch": SamplerEntry("branch:BranchSampler", leaves_space=True),
    "random": SamplerEntry("random_search:RandomSampler"),
    "grid": SamplerEntry("grid:GridSampler", walks_grid=True),
}
