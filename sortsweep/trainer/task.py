"""The base class of all tasks, and the examples that they give."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from sortsweep.config import schedule
from sortsweep.config.dials import DialValues
from sortsweep.results import Tree
from sortsweep.store.picture import Picture
from sortsweep.trainer import batches
from sortsweep.trainer.schema import TaskSection, TrainerRecipe
from sortsweep.utils.seeding import CPU, seeded_generator

if TYPE_CHECKING:
    from sortsweep.trainer.set_scores import SetScores

Split = Literal["training", "progress", "validation", "test"]
"""A part of a task's examples. A task with a finite number of them must not train on the last two."""

Purpose = Literal["validation", "test", "progress", "window", "picture", "check"]
"""What a set is scored for. `window` gives a window's own scores, and `picture` one point of its picture.

`check` is a small set that shows whether stored weights are all of a model.
"""

_MAX_PROGRESS_EXAMPLES = 500
_CHECK_EXAMPLES = 64
FEWEST_EXAMPLES = 2
"""A model that calls `squeeze()` would lose the batch dimension of a single example."""
_PIXELS_PER_POINT = 64
"""A point of a picture over the dials gets as many examples as this many pixels of a map."""


class ScoringSet(Protocol):
    """A fixed set of examples, which need not be in memory."""

    @property
    def count(self) -> int:
        """The number of examples."""

    @property
    def can_be_sliced(self) -> bool:
        """Whether `part` may be called."""

    def part(self, start: int, stop: int) -> "Examples":
        """Return the examples from `start` up to `stop`."""

    def whole(self) -> "Examples":
        """Return all examples as one batch."""

    def shuffled(self) -> "ScoringSet":
        """Return the examples in a random order, which is the same every time."""


@dataclass(frozen=True)
class Examples:
    """The inputs and the targets of `count` examples. Each is a tensor, or any other batch that `batches` knows."""

    inputs: Any
    targets: Any
    count: int
    can_be_sliced: bool = True

    @classmethod
    def of(cls, inputs: Any, targets: Any, count: int) -> "Examples":
        """Return the examples, and find out from their shapes whether they can be sliced."""
        return cls(inputs, targets, count, batches.has_rows(inputs, count) and batches.has_rows(targets, count))

    def part(self, start: int, stop: int) -> "Examples":
        rows = slice(start, stop)
        inputs = batches.take_rows(self.inputs, rows, self.count)
        targets = batches.take_rows(self.targets, rows, self.count)
        return Examples(inputs, targets, stop - start)

    def whole(self) -> "Examples":
        return self

    def shuffled(self) -> "Examples":
        rows = np.random.default_rng(0).permutation(self.count).tolist()
        inputs = batches.take_rows(self.inputs, rows, self.count)
        return Examples(inputs, batches.take_rows(self.targets, rows, self.count), self.count)

    def to(self, device: torch.device) -> "Examples":
        inputs = batches.to_device(self.inputs, device)
        targets = batches.to_device(self.targets, device)
        return Examples(inputs, targets, self.count, self.can_be_sliced)

    def pin_memory(self) -> "Examples":
        """Return the examples in pinned memory, from which a GPU copies while it computes. A DataLoader calls this."""
        inputs, targets = batches.map_tensors(Tensor.pin_memory, (self.inputs, self.targets))
        return Examples(inputs, targets, self.count, self.can_be_sliced)

    def byte_count(self) -> int:
        return batches.byte_count(self.inputs) + batches.byte_count(self.targets)


class Batch(NamedTuple):
    """The examples of one training step."""

    inputs: Any
    targets: Any
    scales: Tensor | None = None
    """Each example's factor in a loss that is a root mean square."""


class Task(ABC):
    """A task gives examples at the values of its dials, calls the model on them, and scores its predictions."""

    loss_is_rms = False
    """Whether `loss` gives a sum of squares, whose root the trainer takes once it has added up a batch's parts."""
    rms_metrics: tuple[str, ...] = ()
    """The metrics whose values are combined by their root mean square, instead of by their mean."""
    map_metrics: tuple[str, ...] = ()
    """The metrics that only a map shows."""
    scores_each_example = False
    """Whether `scores` is known to give one value for each example, so that it is exact on any part of a set."""
    draws_tensors = False
    """Whether inputs and targets are two tensors, whose shapes never change."""
    has_forward = False
    """Whether `forward` does anything but call the model on the inputs."""

    def __init__(self, config: TaskSection, device: torch.device = CPU) -> None:
        self.config = config
        self.device = device
        self.dtype: torch.dtype = getattr(torch, config.dtype)
        self.parts = torch.nn.Module()
        """The task's own parameters and modules that are trained with the model. `learn` fills it."""

    def learn(self, names: Iterable[str], device: torch.device) -> None:
        """Make these attributes of a user's task its `parts`, on the training device."""
        self.parts.to(device, self.dtype)

    def load_weights(self, weights: Mapping[str, Tensor], device: torch.device) -> None:
        """Load a saved `state_dict` of `parts`."""
        self.learn({name.partition(".")[0] for name in weights}, device)
        self.parts.load_state_dict(weights)

    def training_batches(
        self, recipe: Any, dials: DialValues, position: int, device: torch.device, start: int
    ) -> Generator[Batch, None, None]:
        """Yield the batches of the window at `position` without end, beginning with that of step `start`."""
        windows = schedule.resolve(recipe)

        def dials_at(step: int) -> DialValues:
            source = schedule.replayed_window(recipe.curriculum.replay, position, step)
            return dials if source == position else windows[source - 1].dials

        for examples in self.read_steps(recipe, dials_at, position, device, start):
            yield Batch(*batches.to_device((examples.inputs, examples.targets), device))

    def read_steps(
        self, recipe: Any, dials_at: Callable[[int], DialValues], position: int, device: torch.device, start: int
    ) -> Iterator[Examples]:
        """Yield the `training_batch` of each step from `start` on. They are about to be moved to `device`.

        This may seed the global generators, so the caller must save their states.
        """
        for step in itertools.count(start):
            yield self.training_batch(recipe, dials_at(step), position, step)

    def own_picture(self, recipe: Any, score: Callable[..., "SetScores"]) -> Picture | None:
        """Return the picture of the model that `score` scores, or None for the usual one over the dials."""
        return None

    def picture_scores(self, picture: Picture) -> Tree:
        """Return the scores that are read from a model's picture."""
        return {}

    @abstractmethod
    def training_batch(self, recipe: TrainerRecipe, dials: DialValues, position: int, step: int) -> Examples:
        """Return the batch of one step of the window at `position`. The same arguments give the same batch."""

    @abstractmethod
    def scoring_set(self, recipe: TrainerRecipe, purpose: Purpose, dials: DialValues) -> ScoringSet:
        """Return the fixed set of examples for a purpose. Score it before asking the task for any other examples."""

    def forward(self, model: Callable[..., Any], inputs: Any) -> Any:
        """Return the model's predictions."""
        return model(inputs)

    @abstractmethod
    def loss(self, predictions: Any, targets: Any) -> Tensor:
        """Return the scalar that training minimises."""

    @abstractmethod
    def scores(self, predictions: Any, targets: Any, strict: bool = True) -> dict[str, Tensor]:
        """Return the loss and the metrics by name, each as a tensor of any shape that is still to be averaged.

        Unless `strict`, metrics that cannot be computed on these examples are NaN or left out, and raise no error.
        """


class DrawingTask(Task):
    """A task that can draw any number of examples."""

    @abstractmethod
    def draw(self, dials: DialValues, count: int, generator: torch.Generator, split: Split) -> Examples:
        """Draw `count` examples of a split at the values of the dials."""

    def training_batch(self, recipe: TrainerRecipe, dials: DialValues, position: int, step: int) -> Examples:
        return self.draw(dials, recipe.training.batch_size, self._step_generator(recipe, position, step), "training")

    def _step_generator(self, recipe: TrainerRecipe, position: int, step: int) -> torch.Generator:
        """With `reuse_data`, the same seeds come round again, so no batch has to be kept."""
        training = recipe.training
        batch_number = step
        if training.reuse_data:
            batch_count = -(-training.sequences // training.batch_size)
            pass_number, place = divmod(step, batch_count)
            batch_number = int(_shuffled_batches(batch_count, recipe.seed, position, pass_number)[place])
        return seeded_generator(self.device, "batch", recipe.seed, position, batch_number)

    def scoring_set(self, recipe: TrainerRecipe, purpose: Purpose, dials: DialValues) -> ScoringSet:
        split = cast(Split, "validation" if purpose in ("window", "picture", "check") else purpose)
        stream = "map" if purpose == "picture" else split
        generator = seeded_generator(CPU, stream, recipe.evaluation.seed)
        return self._draw_set(dials, example_count(recipe, purpose), generator, split)

    def _draw_set(self, dials: DialValues, count: int, generator: torch.Generator, split: Split) -> Examples:
        """Draw a set for scoring. It is drawn in one piece, so that all its rows are padded alike."""
        return self.draw(dials, count, generator, split)


def example_count(recipe: TrainerRecipe, purpose: Purpose) -> int:
    """Return the number of examples that are drawn or sampled for a purpose."""
    settings = recipe.evaluation
    if purpose == "test":
        return settings.test
    if purpose == "progress":
        return min(settings.validation, _MAX_PROGRESS_EXAMPLES)
    if purpose == "check":
        return min(settings.validation, _CHECK_EXAMPLES, max(recipe.training.batch_size, FEWEST_EXAMPLES))
    if purpose == "picture":
        count = _PIXELS_PER_POINT * settings.per_pixel
        # Whoever makes the validation set smaller than this has a model that is slow to score.
        return min(count, settings.validation)
    return settings.validation


@lru_cache(maxsize=1)
def _shuffled_batches(count: int, seed: int, position: int, pass_number: int) -> Tensor:
    return torch.randperm(count, generator=seeded_generator(CPU, "batch order", seed, position, pass_number))
