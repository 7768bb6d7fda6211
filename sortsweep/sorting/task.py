"""The paper's task: sorting vectors by their projection on a hidden direction.

That projection is a vector's score. The scores of one sequence are normally distributed with a mean mu and a standard
deviation sigma. A small sigma makes them hard to tell apart, and a window's λ is the smallest sigma that it contains.

The direction and the scores stay inside this module, so that no model can be given them by mistake.
"""

import math
import random
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from sortsweep.config.dials import DialValues
from sortsweep.results import Tree
from sortsweep.sorting import metrics
from sortsweep.sorting.cost import MAP_SIDE
from sortsweep.sorting.data import window_batches
from sortsweep.sorting.maps import axes, precision_limit
from sortsweep.sorting.schema import LAMBDA, SortingRecipe, SortingTaskSection, unit_vector
from sortsweep.store.picture import Picture
from sortsweep.trainer.schema import Evaluation, TrainerRecipe
from sortsweep.trainer.set_scores import SetScores
from sortsweep.trainer.task import Batch, DrawingTask, Examples, Purpose, ScoringSet, Split
from sortsweep.utils.seeding import CPU, seeded_generator

_CACHED_SETS = 64
_CACHED_BYTES = 2**28


def hidden_direction(task: SortingTaskSection) -> list[float]:
    """Return the unit vector along which to sort. `task.direction` is either that vector or a seed for it."""
    if isinstance(task.direction, list):
        return task.direction
    # Unlike torch's, Python's random stream is the same on every device and in every version of torch.
    rng = random.Random(task.direction)
    return unit_vector([2 * rng.random() - 1 for _ in range(task.dim)])


def reorder(sequences: Tensor, order: Tensor) -> Tensor:
    """Return `sequences[k, order[k]]` for every k, given sequences (b, n, d) and indices (b, n)."""
    b, n, d = sequences.shape
    # A single `index_select` copies whole vectors at a time.
    first_rows = n * torch.arange(b, device=order.device)[:, None]  # (b, 1)
    rows = (order + first_rows).reshape(-1)  # (b * n,)
    return sequences.reshape(b * n, d).index_select(0, rows).view(b, n, d)


@dataclass(frozen=True)
class Sequences:
    """A batch of unsorted sequences, with the order that sorts them."""

    inputs: Tensor
    """The vectors, with the shape (b, n, d)."""
    order: Tensor
    """The indices that sort each sequence, with the shape (b, n)."""

    @property
    def targets(self) -> Tensor:
        """The sorted sequences."""
        return reorder(self.inputs, self.order)

    def examples(self) -> Examples:
        return Examples(self.inputs, self.targets, len(self.inputs))


class SequenceSampler:
    """Draws the paper's sequences on one device."""

    def __init__(self, task: SortingTaskSection, device: torch.device = CPU) -> None:
        self.task = task
        self.device = device
        self.dtype: torch.dtype = getattr(torch, task.dtype)
        self._direction = torch.tensor(hidden_direction(task), dtype=torch.float64, device=device)

    def draw_window(self, lam: float, count: int, generator: torch.Generator) -> Sequences:
        """Draw sequences with mu uniform in the task's range, and sigma log-uniform from `lam` to `sigma_max`."""
        low, high = self.task.mu
        uniform = torch.rand(2, count, dtype=torch.float64, device=self.device, generator=generator)
        mu = low + (high - low) * uniform[0]
        sigma = lam * (uniform[1] * math.log(self.task.sigma_max / lam)).exp()
        return self.draw_at(mu, sigma, generator)

    def draw_at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Sequences:
        """Draw one sequence for each pair of mu and sigma.

        Each vector is v = s (u + z), where s is its score, u is the hidden direction, and z is standard normal noise
        orthogonal to u. The projection of v on u is therefore s.
        """
        u = self._direction
        b = len(mu)
        n = self.task.length
        d = len(u)
        scores = torch.addcmul(mu[:, None], sigma[:, None], self._normal((b, n), generator))  # (b, n)
        noise = self._normal((b * n, d), generator)
        # Adding (1 - noise · u) u replaces the noise's component along u with u itself, which gives u + z.
        unscaled = noise.addr_(1 - noise @ u, u)
        vectors = unscaled.mul_(scores.view(-1, 1)).to(self.dtype)  # (b * n, d)

        # Rounding to the task's dtype can swap close scores, so the label is the order of the vectors as stored.
        stored_scores = (vectors.double() @ u).view(b, n)
        return Sequences(vectors.view(b, n, d), order=stored_scores.argsort(dim=1, stable=True))

    def _normal(self, shape: tuple[int, int], generator: torch.Generator) -> Tensor:
        """Draw standard normals in float32, which is several times faster, and return them as float64."""
        return torch.randn(shape, dtype=torch.float32, device=self.device, generator=generator).double()


class SortingTask(DrawingTask):
    """Sorting sequences of vectors, with the paper's loss and metrics."""

    loss_is_rms = True
    rms_metrics = ("error",)
    map_metrics = ("unweighted_error",)
    scores_each_example = True
    draws_tensors = True
    config: SortingTaskSection

    def __init__(self, config: SortingTaskSection, device: torch.device = CPU) -> None:
        super().__init__(config, device)
        self._sets: dict[Hashable, tuple[ScoringSet, int]] = {}
        """The sets that were used last, the latest at the end, each with its size in bytes."""

    def scoring_set(self, recipe: TrainerRecipe, purpose: Purpose, dials: DialValues) -> ScoringSet:
        key = (purpose, recipe.evaluation, dials[LAMBDA])
        return self._cached(key, partial(super().scoring_set, recipe, purpose, dials))

    def _cached(self, key: Hashable, make: Callable[[], ScoringSet]) -> ScoringSet:
        """Return the set that `make` gives. It is kept while there is room, because each window scores it again."""
        entry = self._sets.pop(key, None)
        if entry is None:
            examples = make()
            entry = (examples, examples.byte_count() if isinstance(examples, Examples) else 0)
        self._sets[key] = entry
        while len(self._sets) > 1 and self._cache_is_full():
            del self._sets[next(iter(self._sets))]
        return entry[0]

    def _cache_is_full(self) -> bool:
        return len(self._sets) > _CACHED_SETS or sum(size for _, size in self._sets.values()) > _CACHED_BYTES

    def training_batches(
        self, recipe: SortingRecipe, dials: DialValues, position: int, device: torch.device, start: int
    ) -> Generator[Batch, None, None]:
        yield from window_batches(self, recipe, dials, position, device, start)

    def loss(self, predictions: Tensor, targets: Tensor, scales: Tensor | None = None) -> Tensor:
        if scales is None:
            scales = metrics.loss_scales("weighted", targets, len(targets))
        return metrics.squared_loss(predictions, targets, scales)

    def picture_scores(self, picture: Picture) -> Tree:
        limit, saturated = precision_limit(picture) if "sigma" in picture.axes else (None, False)
        return {"precision_limit": limit, "precision_saturated": saturated}

    def scores(self, predictions: Tensor, targets: Tensor, strict: bool = True) -> dict[str, Tensor]:
        return {
            "accuracy": metrics.accuracy(predictions, targets),
            "error": metrics.weighted_error(predictions, targets),
            "unweighted_error": metrics.sequence_error(predictions, targets),
        }


class PaperTask(SortingTask):
    """Sorting sequences that have a mu and a sigma. They are the paper's, unless a `sampler` is given."""

    def __init__(
        self, config: SortingTaskSection, device: torch.device, sampler: SequenceSampler | None = None
    ) -> None:
        super().__init__(config, device)
        self.sampler = sampler or SequenceSampler(config, device)

    def draw(self, dials: DialValues, count: int, generator: torch.Generator, split: Split) -> Examples:
        return self.sampler.draw_window(dials[LAMBDA], count, generator).examples()

    def own_picture(self, recipe: SortingRecipe, score: Callable[..., SetScores]) -> Picture:
        settings = recipe.evaluation
        examples = self._cached(("pixels", settings.seed, settings.per_pixel), lambda: self._draw_pixels(settings))
        pixels = {name: values.view(MAP_SIDE, MAP_SIDE, -1) for name, values in score(examples).values.items()}
        mu, sigma = axes(self.config)
        maps = {name: metrics.root_mean_square(pixels[name]).numpy() for name in ("error", "unweighted_error")}
        maps["accuracy"] = pixels["accuracy"].mean(-1).numpy()
        return Picture({"mu": mu, "sigma": sigma}, maps, has_plain_names=True)

    def _draw_pixels(self, settings: Evaluation) -> Examples:
        """Draw `per_pixel` consecutive examples for each pixel of the map, row by row."""
        mu_axis, sigma_axis = axes(self.config)
        mu_grid, sigma_grid = torch.meshgrid(torch.from_numpy(mu_axis), torch.from_numpy(sigma_axis), indexing="ij")
        mu = mu_grid.flatten().repeat_interleave(settings.per_pixel)
        sigma = sigma_grid.flatten().repeat_interleave(settings.per_pixel)
        return self.sampler.draw_at(mu, sigma, seeded_generator(CPU, "map", settings.seed)).examples()
