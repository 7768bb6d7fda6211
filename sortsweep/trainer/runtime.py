"""Where and how a recipe is trained: the device, the thread count, compiling and the numerical precision.

Each of these can change the last bits of a result, so a runtime's `identity` is part of every window's key.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch

from sortsweep.config import schedule
from sortsweep.results import RuntimeIdentity
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.utils.devices import pick_device
from sortsweep.utils.precision import deterministic_algorithms, restore_precision, use_full_precision

COMPILE_GPU_STEPS = 20_000
"""From this many steps on a GPU, `training.compile: auto` expects fused kernels to repay a minute of compiling.

On a CPU, `auto` never compiles. Only some built-in models gain much there, and their recipes ask for it.
"""


@dataclass(frozen=True)
class Runtime:
    """The device and the settings that a training runs with."""

    device: torch.device
    threads: int = 1
    compiled: bool = False
    """Whether steps go through `torch.compile`."""
    captured: bool = False
    """Whether steps are replayed as CUDA graphs."""

    def identity(self) -> RuntimeIdentity:
        """Return what can change a result. `captured` cannot: a graph is used only if its results are identical."""
        return {
            "device": self.device.type,
            "threads": self.threads if self.device.type == "cpu" else None,
            "compiled": self.compiled,
            "torch": torch.__version__,
        }

    @contextmanager
    def active(self) -> Iterator[None]:
        """Apply the device, the thread count and full precision within the block, then restore the caller's."""
        is_cuda = self.device.type == "cuda"
        with ExitStack() as stack:
            stack.enter_context(restore_precision())
            use_full_precision()
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(self.threads)
            # After one large block is freed, glibc keeps freed memory. Otherwise each step would fault its pages in.
            torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
            if is_cuda:
                stack.enter_context(torch.cuda.device(self.device))
                stack.enter_context(deterministic_algorithms())
            stack.enter_context(torch.autocast("cuda" if is_cuda else "cpu", enabled=False))
            yield


def choose_runtime(recipe: TrainerRecipe, device: str | None = None, threads: int = 1) -> Runtime:
    """Return the runtime for a recipe. `device` is as for `pick_device`."""
    chosen_device = pick_device(device)
    return Runtime(
        device=chosen_device,
        threads=threads,
        compiled=should_compile(recipe, chosen_device),
        # A graph would freeze whatever a user's model decides in Python.
        captured=chosen_device.type == "cuda" and not recipe.model.factory,
    )


def should_compile(recipe: TrainerRecipe, device: torch.device) -> bool:
    if recipe.training.compile == "auto":
        # Each new shape of a batch would be compiled anew.
        is_long = schedule.total_steps(recipe) >= COMPILE_GPU_STEPS
        return device.type == "cuda" and is_long and not recipe.preset.shapes_may_vary
    return recipe.training.compile == "always"
