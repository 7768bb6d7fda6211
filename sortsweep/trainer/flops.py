"""Counting the FLOPs of training.

A built-in model is counted by arithmetic. Any other model is run on batches like those of the
window, because its cost may depend on their shapes.
"""

import copy
import math
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from sortsweep.config import schedule
from sortsweep.config.dials import DialValues
from sortsweep.trainer import batches
from sortsweep.trainer.build import build_task
from sortsweep.trainer.model import build_model, device_of, where_it_runs
from sortsweep.trainer.modes import for_training
from sortsweep.trainer.optimiser_cost import Shape, optimizer_flops
from sortsweep.trainer.prediction import without_gradients
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.usercode import installed
from sortsweep.utils.files import digest
from sortsweep.utils.seeding import CPU, seeded_globals

_COUNTED_BATCHES = 4
"""Batches that are padded to their longest row differ in cost, so this many are averaged."""
_SET_SHARE = 1 / 30
"""The part of a window's compute for its own set, and again for its picture. The untrained model has a picture too."""
_FREE_FLOPS = 2e9
"""A set that costs less than this takes too little time to be worth cutting."""


@dataclass(frozen=True)
class _Measurement:
    forward_flops: float
    """The FLOPs of one batch's forward pass."""
    matrix_shapes: list[Shape]
    """The shapes of the trained weights, on which the work of an optimiser that preconditions them depends."""


_measurements: dict[str, _Measurement] = {}


def count_step_flops(recipe: TrainerRecipe, dials: DialValues | None = None, device: torch.device = CPU) -> int:
    """Count the FLOPs of one training step at these dials, or at the targets. A backward pass counts as two forward."""
    known = recipe.preset.step_flops()
    if known is not None:
        return known
    if dials is None or not recipe.preset.shapes_may_vary:
        dials = recipe.task.targets
    measured = _measure(recipe, dials, device)
    return round(3 * measured.forward_flops) + optimizer_flops(recipe.training, measured.matrix_shapes)


def affordable_examples(recipe: TrainerRecipe, steps: int, device: torch.device) -> int:
    """Return the most examples for the own set of a window of `steps` steps, and for its picture."""
    # The paper's maps give scores, and so keep their size.
    step_flops = count_step_flops(recipe, device=device) if recipe.preset.shapes_may_vary else 0
    if not step_flops:
        return sys.maxsize
    return int(3 * recipe.training.batch_size * max(_SET_SHARE * steps, _FREE_FLOPS / step_flops))


def window_step_flops(recipe: TrainerRecipe, position: int, steps: int, device: torch.device = CPU) -> int:
    """Return the mean FLOPs of a step of the window at `position`, which takes `steps` steps. Replayed ones count."""
    if not recipe.preset.shapes_may_vary:
        return count_step_flops(recipe, device=device)
    windows = schedule.resolve(recipe)
    sources = steps_by_source(recipe.curriculum.replay, position, steps)
    total = sum(
        count * count_step_flops(recipe, windows[source - 1].dials, device) for source, count in sources.items()
    )
    return round(total / steps)


def training_flops(recipe: TrainerRecipe) -> int:
    """Return the FLOPs of a whole training in which no window ends early."""
    total = 0
    for position, steps in enumerate(schedule.window_steps(recipe), 1):
        total += steps * window_step_flops(recipe, position, steps)
    return total


def steps_by_source(replay: float, position: int, steps: int) -> Counter[int]:
    """Return how many of a window's first `steps` steps draw from each window, by its position."""
    earlier_windows = position - 1
    replays = math.floor(steps * Fraction(str(replay))) if earlier_windows else 0
    # The earlier windows take turns, as in `schedule.replayed_window`.
    sources = Counter({index + 1: len(range(index, replays, earlier_windows)) for index in range(earlier_windows)})
    sources[position] = steps - replays
    return +sources


def _measure(recipe: TrainerRecipe, dials: DialValues, device: torch.device) -> _Measurement:
    # Trials that differ only in their seed or in how they train share one measurement.
    training = type(recipe.training)(batch_size=recipe.training.batch_size, reuse_data=False)
    recipe = recipe.model_copy(update={"seed": 0, "training": training})
    sections = recipe.model_dump(include={"task", "model"})
    key = digest([sections, installed.edit_count(), training.batch_size, recipe.curriculum.order, dials])
    if key not in _measurements:
        # The model is a new one, because a forward pass in training mode can change a model.
        parts = build_task(recipe.task).parts if recipe.preset.shapes_may_vary else nn.Module()
        model = build_model(recipe).to(device_of(parts) if device == CPU else device)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        matrix_shapes = [tuple(parameter.shape) for parameter in trained if parameter.ndim > 1]
        state = copy.deepcopy(parts.state_dict())
        flops = where_it_runs(model, partial(batch_flops, model, recipe, dials))
        _measurements[key] = _Measurement(flops, matrix_shapes)
        parts.load_state_dict(state)
    return _measurements[key]


def batch_flops(model: nn.Module, recipe: TrainerRecipe, dials: DialValues, device: torch.device = CPU) -> float:
    """Measure the mean FLOPs of the matrix products and convolutions in the forward pass of one training batch."""
    for_training(model)
    fixed_inputs = recipe.preset.inputs_to_count()
    if fixed_inputs is not None:
        return _forward_flops(model, fixed_inputs.to(device))

    task = build_task(recipe.task)
    forward = partial(task.forward, model)
    flops_by_shapes: dict[str, int] = {}
    flops = []
    for step in range(_COUNTED_BATCHES):
        inputs = task.training_batch(recipe, dials, position=1, step=step).to(device).inputs
        # Texts and other leaves have no shape that would show two batches to cost the same.
        shapes = repr([leaf.shape if isinstance(leaf, Tensor) else step for leaf in batches.leaves(inputs)])
        if shapes not in flops_by_shapes:
            flops_by_shapes[shapes] = _forward_flops(forward, inputs)
        flops.append(flops_by_shapes[shapes])
    return statistics.fmean(flops)


def _forward_flops(forward: Callable[[Any], Any], inputs: Any) -> int:
    from torch.utils.flop_counter import FlopCounterMode

    counter: Any = FlopCounterMode(display=False)
    counter.mod_tracker = _NoModuleTracker()

    def counted_forward(inputs: Any) -> Any:
        with counter:  # Entering it resets the count, in case the first attempt fails for want of gradients.
            return forward(inputs)

    with seeded_globals(0), _plain_kernels():
        without_gradients(counted_forward, inputs)
    return int(counter.get_total_flops())


class _NoModuleTracker:
    """Replaces the counter's tracker of modules, whose hooks make `autograd.grad` fail within a forward pass."""

    parents = frozenset({"Global"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        return None


@contextmanager
def _plain_kernels() -> Iterator[None]:
    """Turn off the fused kernels for attention and LSTMs, since the counter cannot see inside them."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    backends: Any = torch.backends
    with ExitStack() as stack:
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.callback(backends.mha.set_fastpath_enabled, backends.mha.get_fastpath_enabled())
        stack.callback(setattr, backends.mkldnn, "enabled", backends.mkldnn.enabled)
        stack.callback(setattr, backends.cudnn, "enabled", backends.cudnn.enabled)
        backends.mha.set_fastpath_enabled(False)
        backends.cudnn.enabled = False
        backends.mkldnn.enabled = False
        yield
