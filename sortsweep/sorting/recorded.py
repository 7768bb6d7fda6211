"""The task of sorting recorded sequences, from the `.npz` file that `task.data` names.

Each sequence has an ease on the scale of λ, so a larger value is easier. The ease is the file's `difficulty` array, or
else the standard deviation of the sequence's `scores`. A window holds the sequences whose ease is at least its λ.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from sortsweep.config import file_refs, schedule
from sortsweep.config.dials import DialValues
from sortsweep.config.schema import FileRef
from sortsweep.errors import BadInput, describe
from sortsweep.sorting.schema import LAMBDA, SortingRecipe, SortingTaskSection
from sortsweep.sorting.task import SortingTask, reorder
from sortsweep.store.picture import Picture
from sortsweep.trainer.build import build_task
from sortsweep.trainer.set_scores import SetScores
from sortsweep.trainer.task import Examples, Split

# A sequence's hash puts it into one of 20 buckets, so the four splits get 75%, 5%, 10% and 10% of the data.
_BUCKET_COUNT = 20
_SPLIT_BUCKETS = {"training": range(15), "progress": [15], "validation": [16, 17], "test": [18, 19]}

_HASH_CHUNK = 2**14
"""The number of sequences that are hashed at once, which limits the memory for intermediate arrays."""


_PICTURE_POINTS = 13


class EmptyWindow(BadInput):
    """The task has no example that is easy enough for the requested λ."""


class RecordedTask(SortingTask):
    """A task whose examples come from a file, split into sets for training, progress, validation and test.

    Args:
        config: The recipe's `task` section.
        whole: Whether to skip the split, in order to score a model that was never trained on this file. Every set is
            then the whole file, and the target window holds every sequence, whatever its ease.
    """

    def __init__(self, config: SortingTaskSection, whole: bool = False) -> None:
        super().__init__(config)
        self.whole = whole
        reference = FileRef(path=str(config.data), sha256=str(config.data_sha256))
        path = file_refs.locate(reference, "task.data")
        try:
            self.sequences, self.order, self.ease = _read_file(path, config, needs_ease=not whole)
        except BadInput as error:
            raise BadInput(f"task.data: in {config.data}, {error}") from None
        except Exception as error:  # NumPy and zipfile raise many kinds of error for a damaged file.
            raise BadInput(f"task.data: {config.data} is damaged, or holds objects ({describe(error)})") from error
        self.split_rows = _split_rows(self.sequences, whole)
        # Training asks for the same window many times in a row, so the rows of the last one are kept.
        self._cached_window: tuple[float, str] | None = None
        self._cached_rows = np.zeros(0, dtype=np.intp)

    def window(self, lam: float, split: str) -> np.ndarray:
        """Return the indices of one split's sequences in a window, or raise EmptyWindow if there are none."""
        if self._cached_window != (lam, split):
            rows = self.split_rows[split]
            includes_everything = self.whole and lam == self.config.sigma_min
            if not includes_everything:
                rows = rows[self.ease[rows] >= lam]
            self._cached_window = (lam, split)
            self._cached_rows = rows
        if len(self._cached_rows) == 0:
            raise EmptyWindow(
                f"task.data: the window of λ = {lam:g} has no {split} sequence. The {len(self.ease):,} sequences "
                f"run from {self.ease.min():.3g} to {self.ease.max():.3g}; nine in ten are below "
                f"{np.quantile(self.ease, 0.9):.3g}. Lower that λ, or add data"
            )
        return self._cached_rows

    def draw(self, dials: DialValues, count: int, generator: torch.Generator, split: Split) -> Examples:
        """Draw examples from a window.

        Training examples are drawn with replacement. A set for scoring holds each sequence once, and so may be smaller
        than `count`. With `whole`, the test set is the entire window, however large it is.
        """
        rows = self.window(dials[LAMBDA], split)
        if split == "training":
            choices = torch.randint(len(rows), (count,), generator=generator)
            rows = rows[choices.numpy()]
        elif not (self.whole and split == "test"):
            rows = rows[:count]
        inputs = torch.from_numpy(self.sequences[rows])
        order = torch.from_numpy(self.order[rows]).long()
        return Examples(inputs, reorder(inputs, order), len(inputs))

    def own_picture(self, recipe: SortingRecipe, score: Callable[..., SetScores]) -> Picture:
        """Score windows from the target's λ to the easiest one that has sequences."""
        points = {}
        for lam in np.geomspace(self.config.sigma_min, self.config.sigma_max, _PICTURE_POINTS).tolist():
            with suppress(EmptyWindow):
                points[lam] = score(self.scoring_set(recipe, "picture", {LAMBDA: lam})).averages
        return Picture.of({LAMBDA: list(points)}, list(points.values()))


def check_no_window_is_empty(examples: Sequence[SortingRecipe]) -> None:
    """Check that recorded data has sequences for every window. The largest λ has the fewest, so it decides."""

    task = examples[0].task
    largest = max(window.dials[LAMBDA] for recipe in examples for window in schedule.resolve(recipe))
    for lam, split in [(largest, "training"), (largest, "validation"), (task.sigma_min, "test")]:
        # `RecordedTask.window` raises BadInput for an empty window.
        build_task(task).window(lam, split)  # type: ignore[attr-defined]


def _split_rows(sequences: np.ndarray, whole: bool) -> dict[str, np.ndarray]:
    """Return the indices of the sequences in each split.

    The indices are ordered by hash, so the first rows of a split are a random sample even if the file is sorted.
    """
    hashes = _hash_sequences(sequences)
    shuffled_rows = hashes.argsort(kind="stable")
    if whole:
        return dict.fromkeys(_SPLIT_BUCKETS, shuffled_rows)
    buckets = hashes[shuffled_rows] // 7 % _BUCKET_COUNT
    return {split: shuffled_rows[np.isin(buckets, chosen)] for split, chosen in _SPLIT_BUCKETS.items()}


def _hash_sequences(sequences: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each sequence that does not depend on the order of its vectors.

    A copy of a sequence, shuffled or not, therefore lands in the same split as the original. The mixing steps multiply
    and xor-shift with constants from SplitMix64, and overflow on split.
    """
    # Each component gets another offset, so that the order of the components within a vector does matter.
    offsets = np.arange(sequences.shape[2], dtype=np.uint64) * np.uint64(2**32 + 1)
    chunk_hashes = []
    for start in range(0, len(sequences), _HASH_CHUNK):
        chunk = sequences[start : start + _HASH_CHUNK]
        bits = chunk.astype(np.float32).view(np.uint32).astype(np.uint64)  # (chunk, n, d)

        component_hashes = (bits + offsets) * np.uint64(0x9E3779B97F4A7C15)
        component_hashes ^= component_hashes >> np.uint64(29)

        vector_hashes = component_hashes.sum(2, dtype=np.uint64) * np.uint64(0xBF58476D1CE4E5B9)  # (chunk, n)
        vector_hashes ^= vector_hashes >> np.uint64(32)

        chunk_hashes.append(vector_hashes.sum(1, dtype=np.uint64))  # (chunk,)
    return np.concatenate(chunk_hashes)


def _read_file(path: Path, config: SortingTaskSection, needs_ease: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sequences (count, n, d), the indices that sort them (count, n), and their ease (count,)."""
    arrays = _load_arrays(path, config)
    order = _sorting_order(arrays, config.length)
    if "difficulty" in arrays:
        ease = arrays["difficulty"]
    elif "scores" in arrays:
        ease = arrays["scores"].std(1)
    elif needs_ease:
        raise BadInput("`order` needs `difficulty` or `scores` beside it, to say which sequences each window holds")
    else:
        ease = np.zeros(len(order))
    return arrays["sequences"], order.astype(np.int16), ease


def _load_arrays(path: Path, config: SortingTaskSection) -> dict[str, np.ndarray]:
    """Load the arrays that sortsweep knows, and check that each has the right shape and holds finite numbers."""
    with np.load(path, allow_pickle=False) as file:
        arrays = {name: file[name] for name in ("sequences", "scores", "order", "difficulty") if name in file}
    count = len(arrays["sequences"])
    expected_shapes = {
        "sequences": (count, config.length, config.dim),
        "scores": (count, config.length),
        "order": (count, config.length),
        "difficulty": (count,),
    }
    for name, array in arrays.items():
        if array.dtype.kind not in "fiu":
            raise BadInput(f"`{name}` holds {array.dtype} values, not real numbers")
        if array.shape != expected_shapes[name]:
            raise BadInput(f"`{name}` has the shape {array.shape}, but needs {expected_shapes[name]}")

        dtype = config.dtype if name == "sequences" else np.float64
        # A value that overflows becomes infinite, and is reported below.
        with np.errstate(over="ignore"):
            arrays[name] = np.asarray(array, dtype, order="C")
        row_is_finite = np.isfinite(arrays[name]).reshape(count, -1).all(1)
        bad_rows = np.flatnonzero(~row_is_finite)
        if len(bad_rows) > 0:
            raise BadInput(f"`{name}` holds NaN or infinity in row {bad_rows[0]}, and in {len(bad_rows):,} rows in all")
    return arrays


def _sorting_order(arrays: dict[str, np.ndarray], length: int) -> np.ndarray:
    """Return the indices that sort each sequence, after checking that each row of them is a permutation."""
    if "order" in arrays:
        order = arrays["order"]
    elif "scores" in arrays:
        order = arrays["scores"].argsort(1, kind="stable")
    else:
        raise BadInput("there is neither `scores` nor `order`. Add one of them, to say how the sequences are sorted")
    row_is_permutation = (np.sort(order, 1) == np.arange(length)).all(1)
    bad_rows = np.flatnonzero(~row_is_permutation)
    if len(bad_rows) > 0:
        raise BadInput(
            f"row {bad_rows[0]} of `order` does not have each index from 0 to {length - 1} once, as argsort gives them"
        )
    return order
