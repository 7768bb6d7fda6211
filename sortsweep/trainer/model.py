"""Building a recipe's model, and checking that it fits its task.

`model.factory` names a function, in a file or an installed module, that returns an `nn.Module`.
"""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from sortsweep.config.user_code import user_code_at
from sortsweep.errors import describe, is_out_of_memory
from sortsweep.trainer import batches
from sortsweep.trainer.build import build_task
from sortsweep.trainer.modes import for_training, remember_modes
from sortsweep.trainer.prediction import without_gradients
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.task import Examples, Task
from sortsweep.trainer.user_task import UserTask, call_factory
from sortsweep.usercode.loader import FactoryError
from sortsweep.utils.devices import pick_device
from sortsweep.utils.seeding import CPU, derive_seed, seeded_globals

TASK_PREFIX = "task/"
T = TypeVar("T")


def build_model(recipe: TrainerRecipe, materialise: bool = True) -> nn.Module:
    """Build the recipe's untrained model, which is either built in or comes from `model.factory`.

    The weights are drawn on the CPU from the recipe's seed, so that every device starts from the same weights. The
    caller's random state is left as it was.

    Lazy layers get their shapes from a batch of the task. A caller that is about to load weights into them passes
    `materialise=False`, and the task is then not run.
    """
    with seeded_globals(derive_seed("weights", recipe.seed)):
        model = recipe.preset.build_network()
        if materialise:
            _materialise(model, recipe)
        return model


def device_of(model: nn.Module) -> torch.device:
    return next((parameter.device for parameter in model.parameters()), CPU)


def where_it_runs(model: nn.Module, attempt: Callable[[torch.device], T]) -> T:
    """Call `attempt` with the model's device. If that fails on the CPU, move the model to a GPU and call it again.

    A layer may run only on CUDA. Other models leave the GPU alone, since a driver that has used it keeps memory there.
    """
    try:
        return attempt(device_of(model))
    except Exception:
        if device_of(model) != CPU or not torch.cuda.device_count():
            raise
    return attempt(device_of(model.to(pick_device())))


def count_parameters(model: nn.Module) -> int:
    """Count the elements of all the model's parameters, including frozen ones."""
    return sum(parameter.numel() for parameter in model.parameters())


def build_user_model(recipe: TrainerRecipe) -> nn.Module:
    """Call the function that `model.factory` names, and return its model in the task's dtype."""
    config = recipe.model
    model = call_factory(user_code_at(config, "model.factory"), recipe.task, config.args)
    if not isinstance(model, nn.Module):
        raise FactoryError(f"model.factory: {config.factory} returned {type(model).__name__}, not an nn.Module")
    for name, tensor in _named_tensors(model):
        if tensor.is_complex():
            raise FactoryError(
                f"model.factory: {config.factory} has the complex tensor {name}. "
                "Store it as real pairs, and call torch.view_as_complex in forward"
            )
    remember_modes(model)
    return model.to(getattr(torch, recipe.task.dtype))


def _materialise(model: nn.Module, recipe: TrainerRecipe) -> None:
    """Give lazy layers, such as `nn.LazyLinear`, their weights by running the model on a batch of the task."""
    if not _lazy_tensors(model):
        return
    inputs = example_batch(recipe, recipe.training.batch_size).to(device_of(model)).inputs
    forward = partial(build_task(recipe.task).forward, model)
    # Evaluation mode comes first, because it leaves running statistics alone.
    for set_mode in (model.eval, partial(for_training, model)):
        set_mode()
        try:
            without_gradients(forward, inputs)
        except Exception as error:
            raise _fails_on(recipe, inputs, error) from error
        if not _lazy_tensors(model):
            for_training(model)
            return
    raise FactoryError(f"{_subject(recipe)} never uses {_lazy_tensors(model)[0]}, so that lazy tensor gets no shape")


def _named_tensors(model: nn.Module) -> list[tuple[str, Tensor]]:
    return [*model.named_parameters(), *model.named_buffers()]


def _lazy_tensors(model: nn.Module) -> list[str]:
    return [name for name, tensor in _named_tensors(model) if is_lazy(tensor)]


def example_batch(recipe: TrainerRecipe, count: int) -> Examples:
    """Return `count` training examples at the target, on which to try a model."""
    training = recipe.training.model_copy(update={"batch_size": count, "reuse_data": False})
    resized = recipe.model_copy(update={"training": training})
    return build_task(recipe.task).training_batch(resized, recipe.task.targets, position=1, step=0)


def check_fit(model: nn.Module, recipe: TrainerRecipe) -> None:
    """Raise FactoryError unless the model runs on the task in training and evaluation mode, and can learn from it.

    Running a model may change its buffers, so discard it afterwards.
    """
    where_it_runs(model, partial(_check_on_device, model, recipe))


def _check_on_device(model: nn.Module, recipe: TrainerRecipe, device: torch.device) -> None:
    batch_size = recipe.training.batch_size
    # A few examples are quick. Their number differs from both other dimensions, so that a transposed output shows.
    few = min({2, 3, 4} - set(recipe.task.factory_arguments))
    try:
        _check_on_batch(model, recipe, example_batch(recipe, min(few, batch_size)).to(device))
    except FactoryError as error:
        if batch_size <= few or is_out_of_memory(error):
            raise
        # The model may need a full batch, as one does that normalises groups of examples.
        _check_on_batch(model, recipe, example_batch(recipe, batch_size).to(device))


def _check_on_batch(model: nn.Module, recipe: TrainerRecipe, batch: Examples) -> None:
    task = build_task(recipe.task)
    subject = _subject(recipe)
    try:
        eval_outputs = without_gradients(partial(task.forward, model.eval()), batch.inputs)
        with torch.enable_grad():
            outputs = task.forward(for_training(model), batch.inputs)
    except Exception as error:
        raise _fails_on(recipe, batch.inputs, error) from error

    # Only a built-in loss needs outputs of the targets' shape. A user's loss may take anything.
    target_shape = batches.shapes(batch.targets)
    for returned in (outputs, eval_outputs):
        if task.loss_is_rms and batches.shapes(returned) != target_shape:
            shape = batches.shapes(returned) if isinstance(returned, Tensor) else f"a {type(returned).__name__}"
            input_shape = batches.shapes(batch.inputs)
            raise FactoryError(f"{subject} maps the shape {input_shape} to {shape}; it must give {target_shape}")

    try:
        with torch.enable_grad():
            loss = task.loss(outputs, batch.targets)
    except Exception as error:
        raise FactoryError(f"the task's loss fails on the model's output: {describe(error)}") from error
    if not (isinstance(loss, Tensor) and loss.requires_grad):
        raise FactoryError(f"{subject} has no gradient from the loss to any parameter, so it cannot learn")
    if loss.isnan() and batches.has_nan([batch.inputs, batch.targets]):
        raise FactoryError(f"task.factory: the examples from {recipe.task.factory} hold NaN, which makes the loss NaN")


def _subject(recipe: TrainerRecipe) -> str:
    return f"model.factory: the model from {recipe.model.factory}" if recipe.model.factory else "the built-in model"


def _fails_on(recipe: TrainerRecipe, inputs: Any, error: Exception) -> FactoryError:
    return FactoryError(f"{_subject(recipe)} fails on inputs of shape {batches.shapes(inputs)}: {describe(error)}")


def learnt_attributes(recipe: TrainerRecipe) -> set[str]:
    """Return the names of the task's own parameters and modules that the loss has a gradient for.

    Raises FactoryError if the loss has a gradient for another of the task's tensors, which would never be trained.
    """
    task = build_task(recipe.task)
    if not isinstance(task, UserTask) or not task.tensors_with_gradients():
        return set()
    holder = nn.Module()
    for name, value in task.trainable_attributes().items():
        setattr(holder, name, value)

    state = copy.deepcopy(holder.state_dict())
    model = for_training(build_model(recipe))
    with seeded_globals(0), torch.enable_grad():
        for dials in (recipe.preset.plain_start, recipe.task.targets):
            batch = task.training_batch(recipe, dials, position=1, step=0).to(device_of(model))
            task.loss(task.forward(model, batch.inputs), batch.targets).backward()
    trainable = {*holder.parameters(), *model.parameters()}
    for name, tensor in task.tensors_with_gradients():
        if tensor.grad is not None and tensor not in trainable:
            raise FactoryError(
                f"task.factory: the loss has a gradient for `{name}` of {recipe.task.factory}, which cannot be "
                "trained. Set it in `__init__`, as an nn.Parameter or an nn.Module. To keep it fixed, call a "
                "module's `.eval()`, or turn `requires_grad` off"
            )
    learnt = {name.partition(".")[0] for name, parameter in holder.named_parameters() if parameter.grad is not None}
    holder.zero_grad()
    holder.load_state_dict(state)
    return learnt


def all_weights(model: nn.Module, task: Task) -> dict[str, Tensor]:
    """Return the tensors of a model and of its task's learnt parts, by the names under which they are stored."""
    return model.state_dict(keep_vars=True) | task.parts.state_dict(prefix=TASK_PREFIX, keep_vars=True)


def first_names(weights: Mapping[str, Tensor]) -> dict[str, str]:
    """Return, for each name, the first name of the same tensor. Tied weights are stored only under that one."""
    by_tensor: dict[int, str] = {}
    return {name: by_tensor.setdefault(id(tensor), name) for name, tensor in weights.items()}


def split_weights(weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Split stored weights into the model's and the task's."""
    of_task = {
        name.removeprefix(TASK_PREFIX): tensor for name, tensor in weights.items() if name.startswith(TASK_PREFIX)
    }
    return {name: tensor for name, tensor in weights.items() if not name.startswith(TASK_PREFIX)}, of_task
