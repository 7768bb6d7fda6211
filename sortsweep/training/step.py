"""One optimiser step. Nothing here makes the host wait for the device."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from sortsweep.config import cost
from sortsweep.config.schema import Recipe
from sortsweep.errors import describe, is_out_of_memory
from sortsweep.tasks.build import build_task
from sortsweep.training.cuda_graph import Function, GraphedFunction
from sortsweep.training.data import Batch
from sortsweep.training.optimisers import build_optimiser
from sortsweep.training.optimisers.base import Capturable, flatten
from sortsweep.training.runtime import Runtime

MICRO_BATCH_BYTES = 2**20
"""The size of one (n, b, width) activation on a CPU, so that a layer's work stays in the cache."""


class CompileFailed(Exception):
    """`torch.compile` cannot handle this model on this machine."""


def _forward(model: nn.Module, loss: Callable[..., Tensor], inputs: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
    return loss(model(inputs), targets, scales)


@cache
def _compiled_forward(cuda: bool) -> Callable[..., Tensor]:
    # Not with the compiler's own CUDA graphs, which belong to one thread: each trial has another.
    return torch.compile(_forward, dynamic=False, options={"compile_threads": 1, "deterministic": cuda})


def micro_batch_size(recipe: Recipe, device: torch.device) -> int:
    """A factory's model may mix a batch's sequences (BatchNorm), so it sees whole batches."""
    size = recipe.training.batch_size
    if device.type != "cpu" or recipe.model.factory:
        return size
    fitting = max(1, MICRO_BATCH_BYTES // (recipe.task.length * recipe.model.width * cost.item_bytes(recipe)))
    parts = -(-size // fitting)
    return -(-size // parts)


class Stepper:
    def __init__(
        self, model: nn.Module, recipe: Recipe, runtime: Runtime, note: Callable[[str], None] = lambda message: None
    ) -> None:
        self.model, self.runtime, self.clip = model.train(), runtime, recipe.training.clip
        self.optimiser = optimiser = build_optimiser(model, recipe.training)
        self.micro_batch, self.is_user_model = (
            micro_batch_size(recipe, runtime.device),
            recipe.model.factory is not None,
        )
        self.task = build_task(recipe.task)
        self.tiny = torch.finfo(optimiser.weights.dtype).tiny
        self.differentiate: Function = self._loss_and_gradient
        if runtime.compiled:
            # A reused worker meets many shapes, and at the default limit (of each thread) would turn eager.
            torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000
        if runtime.captured:
            self.differentiate = GraphedFunction(
                self.differentiate, lambda: [optimiser.weights, *model.buffers()], note
            )
        if runtime.captured and isinstance(optimiser, Capturable):
            state = [optimiser.weights, *optimiser.tensors.values()]
            optimiser.update = GraphedFunction(optimiser.update, lambda: state, note)

    def __call__(self, batch: Batch, lr: float, step: int) -> Tensor:
        """Update the weights, and return the loss before the update. `step` counts the optimiser's, from 0."""
        return self.optimiser.step(lambda: self.differentiate(*batch), lr, step)

    def _loss_and_gradient(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        if len(batch[0]) <= self.micro_batch or not self.task.loss_is_rms:
            squared, gradient = self._gradient(*batch)
        else:
            first, *others = zip(*(tensor.split(self.micro_batch) for tensor in batch), strict=True)
            squared, gradient = self._gradient(*first)
            for part in others:
                more_squared, more_gradient = self._gradient(*part)
                squared += more_squared
                gradient += more_gradient
        loss = squared.sqrt() if self.task.loss_is_rms else squared
        # d loss = d squared / (2 loss)
        divisor = (2 * loss).clamp_(min=self.tiny) if self.task.loss_is_rms else torch.ones_like(loss)
        if self.clip is not None:
            divisor = torch.maximum(divisor, torch.linalg.vector_norm(gradient) / self.clip)
        return loss, gradient.div_(divisor)

    def _gradient(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        if not self.runtime.compiled:
            return self._differentiate(_forward(self.model, self.task.loss, *batch))
        try:
            return self._differentiate(
                _compiled_forward(self.runtime.device.type == "cuda")(self.model, self.task.loss, *batch)
            )
        except torch._dynamo.exc.TorchDynamoException as error:  # the compiler's, not those of the code that it made
            if is_out_of_memory(error):
                raise
            raise CompileFailed(describe(error)) from error

    def _differentiate(self, squared: Tensor) -> tuple[Tensor, Tensor]:
        gradients = torch.autograd.grad(squared, self.optimiser.parameters, materialize_grads=True)
        if self.is_user_model:
            self.optimiser.reattach()
        return squared.detach(), flatten(gradients)
