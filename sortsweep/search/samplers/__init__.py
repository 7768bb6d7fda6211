"""A sampler chooses the next trial of a search. There is one sampler in each file.

To add one, subclass `base.Sampler` in a new file here, and add a line to the table in `config/samplers.py`.
"""

from pkgutil import resolve_name

from sortsweep.config.samplers import SAMPLERS
from sortsweep.search.samplers.base import Sampler


def sampler_class(name: str) -> type[Sampler]:
    """The class that `sweep.sampler: name` stands for."""
    sampler: type[Sampler] = resolve_name(f"{__name__}.{SAMPLERS[name].path}")
    return sampler
