"""Running a model on more examples than it can take at once. No training setting has any effect here."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sortsweep.errors import is_out_of_memory
from sortsweep.trainer import batches
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.task import Examples, ScoringSet

MAX_JOINED_BYTES = 2**30
"""The outputs for a set are not joined if they are larger than this, as a language model's logits are."""

# By default, a user's model takes a small first chunk. The size of its outputs decides that of the other chunks.
_FIRST_CHUNK = 2
_MAX_CHUNK = 128
_MAX_CHUNK_BYTES = 2**27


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

    def bytes_per_example(self) -> float:
        return batches.byte_count(self.outputs) / self.count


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

    def run(self, examples: Examples) -> Predicted:
        """Run the model once, on all the examples."""
        examples = examples.to(self.device)
        outputs = batches.map_leaves(_without_cache, without_gradients(self.forward, examples.inputs))
        # Sets are cached, so a metric that changes its targets in place must get a copy too.
        return Predicted(outputs, batches.map_tensors(Tensor.clone, examples.targets), examples.count)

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
        if not examples.can_be_sliced:
            return [self.run(examples.whole())]
        remaining = self.each_chunk(examples)
        try:
            first = next(remaining)
            if not may_be_large and first.bytes_per_example() * examples.count > MAX_JOINED_BYTES:
                return itertools.chain([first], remaining)
            chunks = [first, *remaining]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            # Inputs can have a row for each example and still not be sliceable, as offsets are. An error that has
            # another cause comes again here.
            return [self.run(examples.whole())]

        if len(chunks) == 1:
            return chunks
        try:
            return [_joined(chunks)]
        except batches.CannotJoin:
            # A size that the user has set is a limit.
            has_limit = self.is_user_model and self.size is not None and not may_be_large
            return chunks if has_limit else [self.run(examples.whole())]


def _without_cache(leaf: Any) -> Any:
    """Replace the keys and values that a Hugging Face decoder returns with None. They are large, and have no rows."""
    # The class is known by its name, since `transformers` need not be installed. The output's key for it has changed.
    is_cache = any(
        kind.__name__ == "Cache" and kind.__module__.startswith("transformers.") for kind in type(leaf).__mro__
    )
    return None if is_cache else leaf


def _joined(chunks: list[Predicted]) -> Predicted:
    counts = [chunk.count for chunk in chunks]
    outputs = batches.join([chunk.outputs for chunk in chunks], counts)
    targets = batches.join([chunk.targets for chunk in chunks], counts)
    return Predicted(outputs, targets, sum(counts))
