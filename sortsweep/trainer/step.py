"""One optimiser step: the loss, its gradient, clipping and the update.

Nothing here reads a tensor's value, because that would make the host wait for a GPU.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from sortsweep.errors import describe, is_out_of_memory
from sortsweep.trainer import compiling
from sortsweep.trainer.build import build_task
from sortsweep.trainer.cuda_graph import GraphedFunction
from sortsweep.trainer.modes import for_training
from sortsweep.trainer.optimisers import build_optimiser
from sortsweep.trainer.optimisers.base import CapturableOptimiser, Optimiser
from sortsweep.trainer.optimisers.library import LibraryOptimiser
from sortsweep.trainer.runtime import Runtime
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.task import Batch, Task
from sortsweep.utils import precision, private_apis


class CompileFailed(Exception):
    """`torch.compile` cannot handle this model on this machine."""


def _forward(model: nn.Module, task: Task, inputs: Any, *loss_arguments: Any) -> Tensor:
    """Return the task's loss, or its square if `task.loss_is_rms`."""
    return task.loss(task.forward(model, inputs), *loss_arguments)


@cache
def _compiled_forward(on_cuda: bool) -> Callable[..., Tensor]:
    return compiling.compile_function(_forward, on_cuda)


class Stepper:
    """A model with its optimiser. Calling it takes one training step.

    For a loss that is a root mean square, `_forward` returns the square, which is a sum over
    examples and can therefore be accumulated over micro-batches. The root is taken here, once for the batch.

    Call `close` after the last step.
    """

    def __init__(
        self,
        model: nn.Module,
        recipe: TrainerRecipe,
        runtime: Runtime,
        note: Callable[[str], None] = lambda message: None,
        activity: Callable[[str], None] = lambda text: None,
        optimiser: Optimiser | None = None,
    ) -> None:
        self.model = for_training(model)
        self.recipe = recipe
        self.runtime = runtime
        self.activity = activity
        self.precision = recipe.training.precision
        self.clip = recipe.training.clip
        self.micro_batch_size = recipe.preset.micro_batch_size(runtime.device)
        self.is_user_model = recipe.model.factory is not None
        self.task = build_task(recipe.task)
        trained = nn.ModuleList([model, self.task.parts.train()])
        self.optimiser = optimiser or build_optimiser(trained, recipe.training, self.is_user_model)
        self.optimiser.reattach()
        self.is_textbook = type(self.optimiser) is LibraryOptimiser and not self.task.loss_is_rms
        """Whether the gradients stay in the parameters, as in a plain PyTorch loop."""
        self.smallest_divisor = torch.finfo(self.optimiser.weights.dtype).tiny
        self.graphed_loss_and_gradient: GraphedFunction | None = None
        self.has_stepped = False

        # Batches that are not plain tensors tend to change their shapes, and each new shape is compiled anew.
        self.compiled = runtime.compiled and (recipe.training.compile != "auto" or self.task.draws_tensors)
        if self.compiled:
            compiling.allow_many_shapes()
        if runtime.captured:
            self._use_cuda_graphs(note)

    def _use_cuda_graphs(self, note: Callable[[str], None]) -> None:
        """Replay the forward and backward passes as one CUDA graph, and the update as another if it can be captured."""
        model = self.model
        optimiser = self.optimiser
        self.graphed_loss_and_gradient = GraphedFunction(
            self.loss_and_gradient,
            state=lambda: [optimiser.weights, *model.buffers()],
            note=note,
        )
        if isinstance(optimiser, CapturableOptimiser):
            updated_tensors = [optimiser.weights, *optimiser.state_tensors.values()]
            optimiser.graphed_update = GraphedFunction(optimiser.update, state=lambda: updated_tensors, note=note)

    def close(self) -> None:
        """Free the CUDA graphs at once. They lie in reference cycles, which the collector may not find for long."""
        self.graphed_loss_and_gradient = None
        if isinstance(self.optimiser, CapturableOptimiser):
            self.optimiser.graphed_update = None

    def __call__(self, batch: Batch, lr: float, step: int) -> Tensor:
        """Update the weights, and return the loss before the update. `step` counts the optimiser's steps from 0."""
        arguments = batch[:2] if batch.scales is None else batch
        loss_and_gradient = self.graphed_loss_and_gradient or self.loss_and_gradient
        with self._compiling(batch):
            loss = self.optimiser.step(lambda: loss_and_gradient(*arguments), lr, step)
        self.has_stepped = True
        return loss

    def _compiling(self, batch: Batch) -> AbstractContextManager[None]:
        if self.has_stepped or not self.compiled:
            return nullcontext()
        device = self.runtime.device
        return compiling.first_step(compiling.step_key(self.recipe, batch, device), device, self.activity)

    def loss_and_gradient(self, *batch: Any) -> tuple[Tensor, Any]:
        """Return the batch's loss, and its clipped gradient as `LossAndGradient` describes it."""
        with precision.tf32() if self.precision == "tf32" else nullcontext():
            task_loss, gradient = self._accumulate_micro_batches(*batch)

        if self.is_textbook:
            if self.clip is not None:
                nn.utils.clip_grad_norm_(self.optimiser.parameters, self.clip)
            return task_loss, None

        # The chain rule and the clipping both divide the gradient, so they share one division.
        if self.task.loss_is_rms:
            # d sqrt(x) = dx / (2 sqrt(x))
            loss = task_loss.sqrt()
            divisor = (2 * loss).clamp_(min=self.smallest_divisor)
        else:
            loss = task_loss
            divisor = torch.ones_like(loss)
        if self.clip is not None:
            divisor = torch.maximum(divisor, torch.linalg.vector_norm(gradient) / self.clip)
        return loss, gradient.div_(divisor)

    def _accumulate_micro_batches(self, *batch: Any) -> tuple[Tensor, Tensor]:
        """Return the result of `_forward` and its gradient for the whole batch."""
        # A user's own loss need not be a sum over sequences, so its batch is never split.
        if not self.task.loss_is_rms or len(batch[1]) <= self.micro_batch_size or not self.task.draws_tensors:
            return self._forward_and_backward(*batch)

        split_tensors = [tensor.split(self.micro_batch_size) for tensor in batch]
        first, *others = zip(*split_tensors, strict=True)
        total_loss, total_gradient = self._forward_and_backward(*first)
        for micro_batch in others:
            loss, gradient = self._forward_and_backward(*micro_batch)
            total_loss += loss
            total_gradient += gradient
        return total_loss, total_gradient

    def _forward_and_backward(self, *batch: Any) -> tuple[Tensor, Tensor]:
        if not self.compiled:
            return self._backward(self._task_loss(_forward, batch))
        try:
            forward = _compiled_forward(self.runtime.device.type == "cuda")
            # The backward pass is compiled when it first runs, so it too can fail to compile.
            return self._backward(self._task_loss(forward, batch))
        except private_apis.compiler_error() as error:
            # Only the compiler's own errors have this type. Errors in the compiled code pass through.
            if is_out_of_memory(error):
                raise
            raise CompileFailed(describe(error)) from error

    def _task_loss(self, forward: Callable[..., Tensor], batch: tuple[Any, ...]) -> Tensor:
        if self.precision != "bfloat16":
            return forward(self.model, self.task, *batch)
        # A CUDA graph must hold the casts of the weights, so they cannot come from autocast's cache.
        with torch.autocast(self.runtime.device.type, torch.bfloat16, cache_enabled=False):
            return forward(self.model, self.task, *batch).float()

    def _backward(self, task_loss: Tensor) -> tuple[Tensor, Any]:
        parameters = self.optimiser.parameters
        flatten = self.optimiser.layout.flatten
        if not self.is_user_model:
            return task_loss.detach(), flatten(torch.autograd.grad(task_loss, parameters, materialize_grads=True))

        for parameter in parameters:
            parameter.grad = None
        task_loss.backward()
        self.optimiser.reattach()
        for parameter in parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:  # An embedding may have `sparse=True`.
                parameter.grad = parameter.grad.to_dense()
        if self.is_textbook:
            return task_loss.detach(), None

        self.optimiser.unused = [index for index, parameter in enumerate(parameters) if parameter.grad is None]
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
        return task_loss.detach(), flatten(gradients)
