"""`task.data`: recorded sequences. A window is those that are at least λ easy."""

from pathlib import Path

import numpy as np
import torch

from sortsweep.config import file_refs, schema
from sortsweep.errors import BadInput, describe
from sortsweep.tasks.base import EmptyWindow, Examples, Task
from sortsweep.tasks.sorting.task import reorder

_TWENTIETHS = {"training": range(15), "progress": [15], "validation": [16, 17], "test": [18, 19]}
_CHUNK = 2**14


class RecordedTask(Task):
    """With `whole`, nothing is trained on the file: every set is all of it, and the target is every sequence."""

    def __init__(self, config: schema.Task, whole: bool = False) -> None:
        super().__init__(config)
        path = file_refs.locate(schema.FileRef(path=str(config.data), sha256=str(config.data_sha256)), "task.data")
        try:
            self.sequences, self.order, self.ease = _read(path, config, whole)
        except BadInput as error:
            raise BadInput(f"task.data: in {config.data}, {error}") from None
        except Exception as error:  # numpy and zipfile raise many kinds
            raise BadInput(f"task.data: {config.data} is damaged, or holds objects ({describe(error)})") from error
        self.whole, hashes = whole, _hashes(self.sequences)
        shuffled = hashes.argsort(kind="stable")
        parts = hashes[shuffled] // 7 % 20
        self.rows = {name: shuffled[np.isin(parts, part) | whole] for name, part in _TWENTIETHS.items()}
        self._last: tuple[tuple[float, str], np.ndarray] | None = None

    def window(self, lam: float, purpose: str) -> np.ndarray:
        if self._last is None or self._last[0] != (lam, purpose):
            rows, everything = self.rows[purpose], self.whole and lam == self.config.sigma_min
            self._last = (lam, purpose), rows if everything else rows[self.ease[rows] >= lam]
        if not len(self._last[1]):
            raise EmptyWindow(
                f"task.data: the window of λ = {lam:g} has no {purpose} sequence. The {len(self.ease):,} sequences "
                f"run from {self.ease.min():.3g} to {self.ease.max():.3g}; nine in ten are below "
                f"{np.quantile(self.ease, 0.9):.3g}. Lower that λ, or add data"
            )
        return self._last[1]

    def draw(self, lam: float, count: int, generator: torch.Generator, purpose: str) -> Examples:
        """A set for scoring has each sequence once, and so may be smaller than `count`."""
        rows = self.window(lam, purpose)
        if purpose == "training":
            rows = rows[torch.randint(len(rows), (count,), generator=generator).numpy()]
        elif not (self.whole and purpose == "test"):
            rows = rows[:count]
        inputs = torch.from_numpy(self.sequences[rows])
        return Examples(inputs, reorder(inputs, torch.from_numpy(self.order[rows]).long()))


def _hashes(sequences: np.ndarray) -> np.ndarray:
    """Of each sequence's set of vectors. They decide its split, so that a copy or a shuffle of it lands beside it."""
    parts = []
    for start in range(0, len(sequences), _CHUNK):
        words = sequences[start : start + _CHUNK].astype(np.float32).view(np.uint32).astype(np.uint64)
        mixed = (words + np.arange(words.shape[2], dtype=np.uint64) * np.uint64(2**32 + 1)) * np.uint64(
            0x9E3779B97F4A7C15
        )
        vectors = (mixed ^ (mixed >> np.uint64(29))).sum(2, dtype=np.uint64) * np.uint64(0xBF58476D1CE4E5B9)
        parts.append((vectors ^ (vectors >> np.uint64(32))).sum(1, dtype=np.uint64))
    return np.concatenate(parts)


def _read(path: Path, config: schema.Task, whole: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(sequences, order, ease)."""
    with np.load(path, allow_pickle=False) as file:
        arrays = {name: file[name] for name in ("sequences", "scores", "order", "difficulty") if name in file}
    count, n = len(arrays["sequences"]), config.length
    shapes = {"sequences": (count, n, config.dim), "scores": (count, n), "order": (count, n), "difficulty": (count,)}
    with np.errstate(over="ignore"):
        for name, array in arrays.items():
            if array.dtype.kind not in "fiu":
                raise BadInput(f"`{name}` holds {array.dtype} values, not real numbers")
            if array.shape != shapes[name]:
                raise BadInput(f"`{name}` has the shape {array.shape}, but needs {shapes[name]}")
            arrays[name] = array = np.asarray(array, config.dtype if name == "sequences" else np.float64, order="C")
            if len(bad := np.flatnonzero(~np.isfinite(array).reshape(count, -1).all(1))):
                raise BadInput(f"`{name}` holds NaN or infinity in row {bad[0]}, and in {len(bad):,} rows in all")
    if not arrays.keys() & {"scores", "order"}:
        raise BadInput("there is neither `scores` nor `order`, so nothing says how to sort")
    order = arrays["order"] if "order" in arrays else arrays["scores"].argsort(1, kind="stable")
    if len(bad := np.flatnonzero((np.sort(order, 1) != np.arange(n)).any(1))):
        raise BadInput(
            f"row {bad[0]} of `order` does not have each index from 0 to {n - 1} once, as argsort gives them"
        )
    if not arrays.keys() & {"scores", "difficulty"} and not whole:
        raise BadInput("`order` needs `difficulty` or `scores` beside it, or no window could be told from another")
    spreads = arrays["scores"].std(1) if "scores" in arrays else np.zeros(count)
    return arrays["sequences"], order.astype(np.int16), arrays.get("difficulty", spreads)
