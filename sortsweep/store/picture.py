"""The data behind a window's picture: a model's scores over one axis or two, and how to draw them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

_DIAL_PREFIX = "dial/"
_SCORE_PREFIX = "score/"


@dataclass(frozen=True)
class Picture:
    axes: dict[str, np.ndarray]
    """The values of one dial or two, by name. A whole-number dial has an array of integers."""
    scores: dict[str, np.ndarray]
    """Each metric by name, with one dimension for each of `axes`."""
    has_plain_names: bool = False
    """Whether the arrays are stored under their own names. Such a picture has two axes, in alphabetical order."""
    png: bytes | None = None
    """A picture that a user's loop has drawn itself. It has no axes and no scores."""

    @classmethod
    def of(cls, axes: dict[str, list[float]], points: list[dict[str, float]]) -> "Picture":
        """Arrange the scores of the points, which come row by row. A score that a point lacks is NaN."""
        shape = [len(values) for values in axes.values()]
        names = dict.fromkeys(name for point in points for name in point)
        scores = {name: np.array([point.get(name, math.nan) for point in points]).reshape(shape) for name in names}
        return cls({name: np.array(values) for name, values in axes.items()}, scores)

    def rows(self) -> list[dict[str, Any]]:
        """Return one row for each point, with its dials and its scores."""
        rows = []
        for index in np.ndindex(*(len(values) for values in self.axes.values())) if self.axes else ():
            row = {name: values[place].item() for (name, values), place in zip(self.axes.items(), index, strict=True)}
            for name, scores in self.scores.items():
                row[f"score.{name}" if name in self.axes else name] = scores[index].item()
            rows.append(row)
        return rows

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by the names under which the window store and `.npz` files hold them."""
        if self.png:
            return {"png": np.frombuffer(self.png, np.uint8)}
        if self.has_plain_names:
            return self.axes | self.scores
        # The names are numbered, because a safetensors file does not keep the order of its arrays.
        arrays = {f"{_DIAL_PREFIX}{place}/{name}": values for place, (name, values) in enumerate(self.axes.items())}
        return arrays | {f"{_SCORE_PREFIX}{name}": scores for name, scores in self.scores.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Picture":
        if "png" in arrays:
            return cls({}, {}, png=arrays["png"].tobytes())
        names = sorted(arrays)
        axes = {name.rpartition("/")[2]: arrays[name] for name in names if name.startswith(_DIAL_PREFIX)}
        if axes:
            score_names = [name for name in names if name.startswith(_SCORE_PREFIX)]
            return cls(axes, {name.removeprefix(_SCORE_PREFIX): arrays[name] for name in score_names})
        axes = {name: arrays[name] for name in names if arrays[name].ndim == 1}
        return cls(axes, {name: arrays[name] for name in names if name not in axes}, has_plain_names=True)


@dataclass(frozen=True)
class ShownMetric:
    """One panel of a picture: a metric, and the range over which it is shown."""

    objective: str
    """The metric with its direction, as in `min:loss`."""
    label: str
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Style:
    """How a preset wants its heatmaps drawn."""

    axes: dict[str, str]
    """The label of each axis, by name. The horizontal one comes first."""
    metrics: tuple[ShownMetric, ...]
    line_at: str
    """The dial whose value a line marks on the horizontal axis."""
    caption: str
