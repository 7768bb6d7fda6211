"""Running a model on more examples than it can take at once. No training setting has any effect here."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from sortsweep.errors import is_out_of_memory
from sortsweep.trainer import batches
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.task import Examples, ScoringSet
from sortsweep.usercode.loader import FactoryError

MAX_JOINED_BYTES = 2**30
"""The outputs for a set are not joined if they are larger than this, as a language model's logits are."""

# By default, a user's model takes a small first chunk. The size of its outputs decides that of the other chunks.
_FIRST_CHUNK = 2
_MAX_CHUNK = 128
_MAX_CHUNK_BYTES = 2**27
_PROBE_EXAMPLES = 8
_IGNORED_LABEL = -100
"""The label that torch's and Hugging Face's losses leave out."""
_NO_MEAN = (
    "model.factory: the model returns a scalar that is no mean over examples or tokens, so chunks would change it. "
    "Remove evaluation.batch_size, or have the task's `forward` leave that number out"
)


def without_gradients(function: Callable[[Any], Any], inputs: Any) -> Any:
    """Return `function(inputs)`, with no graph attached. The function gets a copy, which it may change in place."""
    try:
        with torch.no_grad():
            return function(batches.map_tensors(Tensor.clone, inputs))
    except RuntimeError as error:
        # A model that calls `autograd.grad` or `backward` needs a graph. torch's errors then say "require grad".
        if "grad" not in str(error):
            raise
    with torch.inference_mode(False), torch.enable_grad():
        outputs = function(batches.map_tensors(Tensor.clone, inputs))
    return batches.map_tensors(Tensor.detach, outputs)


@dataclass(frozen=True)
class Predicted:
    """A model's outputs for `count` examples, with their targets."""

    outputs: Any
    targets: Any
    count: int
    units: tuple[int, int, int] = (1, 1, 1)
    """What a mean over these examples may be a mean of, as `_count_units` gives it."""

    def bytes_per_example(self) -> float:
        return batches.byte_count(self.outputs) / self.count


def _count_units(examples: Examples) -> tuple[int, int, int]:
    """Return the numbers of labelled tokens, of those after the first of each row, and of examples."""
    labels = (
        examples.inputs.get("labels", examples.targets) if isinstance(examples.inputs, Mapping) else examples.targets
    )
    if not (isinstance(labels, Tensor) and labels.ndim > 0 and not labels.is_floating_point()):
        return examples.count, examples.count, examples.count
    is_labelled = labels.long() != _IGNORED_LABEL
    return (
        int(is_labelled.sum()),
        int(is_labelled[..., 1:].sum()) if labels.ndim > 1 else examples.count,
        examples.count,
    )


@dataclass(frozen=True)
class Probe:
    """A model's predictions for a few examples, both at once and in two parts. They show what chunks would change."""

    whole: Predicted
    parts: tuple[Predicted, Predicted]
    is_random: bool
    """Whether the model gives other outputs for the same inputs, so that nothing can be concluded."""

    def mixes_rows(self) -> bool:
        """Return whether an example's output depends on the others in its batch."""
        first = self.parts[0]
        pairs = zip(batches.tensors(first.outputs), batches.tensors(self.whole.outputs), strict=False)
        for alone, together in pairs:
            has_rows = (
                alone.ndim > 0 and together.shape == (self.whole.count, *alone.shape[1:]) and len(alone) == first.count
            )
            if has_rows and not _are_close(alone, together[: first.count]) and not self.is_random:
                return True
        return False

    def unit_of(self, numbers: Callable[[Predicted], Sequence[Tensor]]) -> int | None:
        """Return the index of the `units` that some numbers are means over, or None if they are not such means."""
        by_part = list(zip(*map(numbers, self.parts), strict=True))
        expected = torch.tensor([float(number) for number in numbers(self.whole)], dtype=torch.float64)

        def gap(unit: int) -> float:
            weights = [part.units[unit] for part in self.parts]
            means = expected.new_tensor([batches.weighted_mean(list(map(float, each)), weights) for each in by_part])
            # A loss near zero is mostly rounding, which differs between batch sizes.
            return float(((means - expected) / (expected.abs() + 0.1)).nan_to_num(0).norm())

        best = 0 if self.is_random else min(range(len(self.whole.units)), key=gap)
        return best if self.is_random or gap(best) <= 1e-5 else None


def _are_close(first: Tensor, second: Tensor, tolerance: float = 1e-3) -> bool:
    first, second = first.to_dense().double().nan_to_num(0, 0, 0), second.to_dense().double().nan_to_num(0, 0, 0)
    return first.shape == second.shape and bool((first - second).norm() <= tolerance * second.norm() + 1e-12)


def _scalars(predicted: Predicted) -> list[Tensor]:
    return [tensor for tensor in batches.tensors(predicted.outputs) if tensor.ndim == 0 and tensor.is_floating_point()]


class ChunkedModel:
    """Runs a recipe's model on a set of examples, in chunks.

    Args:
        recipe: The recipe, which says how large a chunk may be.
        forward: The function from a batch of inputs to the model's outputs.
        device: The device on which the model runs.
    """

    def __init__(self, recipe: TrainerRecipe, forward: Callable[[Any], Any], device: torch.device) -> None:
        self.forward = forward
        self.device = device
        self.is_user_model = recipe.model.factory is not None
        self.size = recipe.preset.scoring_batch_size(device)
        """The most examples in a chunk, or None if that depends on the size of the outputs."""

        self._probe: Probe | None = None

    def run(self, examples: Examples) -> Predicted:
        """Run the model once, on all the examples."""
        examples = examples.to(self.device)
        outputs = batches.map_leaves(_without_cache, without_gradients(self.forward, examples.inputs))
        # A set may be scored again, so a metric that changes its targets in place must get a copy too.
        targets = batches.map_tensors(Tensor.clone, examples.targets)
        return Predicted(outputs, targets, examples.count, _count_units(examples) if self.is_user_model else (1, 1, 1))

    def probe(self, examples: ScoringSet) -> Probe:
        """Return the probe of the model, which is made on the first set that needs one."""
        if self._probe is None:
            few = examples.shuffled().part(0, min(_PROBE_EXAMPLES, examples.count))
            cut = max(few.count // 2 - 1, 2)
            whole = self.run(few)
            again = batches.tensors(self.run(few).outputs)
            is_random = not all(map(partial(_are_close, tolerance=1e-5), batches.tensors(whole.outputs), again))
            self._probe = Probe(whole, (self.run(few.part(0, cut)), self.run(few.part(cut, few.count))), is_random)
        return self._probe

    def each_chunk(self, examples: ScoringSet) -> Iterator[Predicted]:
        """Yield the predictions for one chunk after another."""
        total = examples.count
        size = self.size or (_FIRST_CHUNK if total > 2 * _FIRST_CHUNK else total)
        start = 0
        while start < total:
            stop = min(start + size, total)
            if self.is_user_model and total - stop == 1 and size > 2:
                stop -= 1  # A model that calls `squeeze()` would lose the batch dimension of a single example.
            chunk = self.run(examples.part(start, stop))
            yield chunk
            if self.size is None:
                fitting = int(_MAX_CHUNK_BYTES / max(chunk.bytes_per_example(), 1))
                size = min(max(fitting, _FIRST_CHUNK), _MAX_CHUNK)
            start = stop

    def pieces(self, examples: ScoringSet, may_be_large: bool = False) -> Iterable[Predicted]:
        """Return the predictions for the whole set as one piece if that is possible, and else chunk by chunk.

        With `may_be_large`, the outputs are joined whatever their size.
        """
        if not examples.can_be_sliced or examples.count <= min(self.size or 2 * _FIRST_CHUNK, _MAX_CHUNK):
            return [self.run(examples.whole())]

        # A size that the user has set is a limit.
        has_limit = self.is_user_model and self.size is not None and not may_be_large
        unit: int | None = -1
        try:
            if self.is_user_model and examples.count >= 2 * _FIRST_CHUNK:
                probe = self.probe(examples)
                unit = probe.unit_of(_scalars)
                if probe.mixes_rows() or unit is None:
                    if not has_limit:
                        return [self.run(examples.whole())]
                    if unit is None:
                        raise FactoryError(_NO_MEAN)
                    # A set is often sorted by class, and a chunk of one class is unlike any batch in training.
                    examples = examples.shuffled()
            remaining = self.each_chunk(examples)
            first = next(remaining)
            if not may_be_large and first.bytes_per_example() * examples.count > MAX_JOINED_BYTES:
                return itertools.chain([first], remaining)
            chunks = [first, *remaining]
        except Exception as error:
            if is_out_of_memory(error) or unit is None:
                raise
            # Inputs can have a row for each example and still not be sliceable, as offsets are. An error that has
            # another cause comes again here.
            return [self.run(examples.whole())]

        if len(chunks) == 1:
            return chunks
        try:
            return [_joined(chunks, cast(int, unit))]
        except batches.CannotJoin:
            return chunks if has_limit else [self.run(examples.whole())]


def _without_cache(leaf: Any) -> Any:
    """Replace the keys and values that a Hugging Face decoder returns with None. They are large, and have no rows."""
    # The class is known by its name, since `transformers` need not be installed. The output's key for it has changed.
    is_cache = any(
        kind.__name__ == "Cache" and kind.__module__.startswith("transformers.") for kind in type(leaf).__mro__
    )
    return None if is_cache else leaf


def _joined(chunks: list[Predicted], unit: int) -> Predicted:
    counts = [chunk.count for chunk in chunks]
    outputs = batches.join([chunk.outputs for chunk in chunks], counts, [chunk.units[unit] for chunk in chunks])
    targets = batches.join([chunk.targets for chunk in chunks], counts)
    return Predicted(outputs, targets, sum(counts))
