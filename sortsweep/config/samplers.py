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


SAMPLERS = {
    "auto": SamplerEntry("auto:AutoSampler"),
    "tpe": SamplerEntry("tpe:TpeSampler"),
    "random": SamplerEntry("random_search:RandomSampler"),
    "grid": SamplerEntry("grid:GridSampler", walks_grid=True),
}
