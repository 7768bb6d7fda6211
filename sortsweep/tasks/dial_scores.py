"""A model's scores over the values of one dial or two. This is what a window's picture shows for most tasks.

The sorting task has `sorting.maps.Maps` instead. This module imports no torch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sortsweep.config.dials import LAMBDA

_DIAL_PREFIX = "dial/"
_SCORE_PREFIX = "score/"


@dataclass(frozen=True)
class DialScores:
    axes: dict[str, np.ndarray]
    """The values of one dial or two, by name. A whole-number dial has an array of integers."""
    scores: dict[str, np.ndarray]
    """Each metric by name, with one dimension for each of `axes`."""

    def rows(self) -> list[dict[str, Any]]:
        """Return one row for each point, with its dials and its scores."""
        rows = []
        for index in np.ndindex(*(len(values) for values in self.axes.values())):
            row = {name: values[place].item() for (name, values), place in zip(self.axes.items(), index, strict=True)}
            for name, scores in self.scores.items():
                row[f"score.{name}" if name in self.axes else name] = scores[index].item()
            rows.append(row)
        return rows

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by the names under which the window store and `.npz` files hold them."""
        # The names are numbered, because a safetensors file does not keep the order of its arrays.
        arrays = {f"{_DIAL_PREFIX}{place}/{name}": values for place, (name, values) in enumerate(self.axes.items())}
        arrays |= {f"{_SCORE_PREFIX}{name}": scores for name, scores in self.scores.items()}
        if LAMBDA in self.axes and {"accuracy", "error"} <= self.scores.keys():
            # Released versions wrote the curves over λ as maps with one row, and scripts read them by these names.
            error = self.scores["error"][None]
            arrays |= {"mu": np.zeros(0), "sigma": self.axes[LAMBDA], "error": error, "unweighted_error": error}
            arrays["accuracy"] = self.scores["accuracy"][None]
        return arrays

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "DialScores | None":
        """Return the scores that `arrays` hold, or None if they are the sorting task's maps."""
        dial_names = sorted(name for name in arrays if name.startswith(_DIAL_PREFIX))
        if dial_names:
            score_names = sorted(name for name in arrays if name.startswith(_SCORE_PREFIX))
            return cls(
                axes={name.rpartition("/")[2]: arrays[name] for name in dial_names},
                scores={name.removeprefix(_SCORE_PREFIX): arrays[name] for name in score_names},
            )
        if len(arrays["mu"]) == 0:  # A released version wrote these curves.
            return cls({LAMBDA: arrays["sigma"]}, {name: arrays[name][0] for name in ("accuracy", "error")})
        return None
