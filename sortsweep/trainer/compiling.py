"""Compiling a step with `torch.compile`, in as little time as the same kernels allow."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sortsweep.trainer import batches
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.task import Batch
from sortsweep.utils import files, private_apis
from sortsweep.utils.process import without_garbage_collection

RECOMPILE_LIMIT = 10_000
"""A reused worker compiles many shapes. At torch's default limit, it would fall back to eager steps."""

_PATIENCE_SECONDS = 180
"""A process that has waited this long for another one's compilation compiles the step itself."""

_CPU_OPTIONS = {
    # The threads only run the C++ compiler, for one kernel each.
    "compile_threads": 4,
    # The processor says which vector instructions it has. torch would also build a test program for each kind.
    "cpp.vec_isa_ok": True,
}
_CUDA_OPTIONS = {
    # More threads would start a pool of processes in every worker.
    "compile_threads": 1,
    "deterministic": True,
}

_compiled_steps: set[str] = set()
"""The `step_key` of each step that this process has compiled."""


def compile_function(function: Callable[..., Tensor], on_cuda: bool) -> Callable[..., Tensor]:
    """Return a function that is compiled for each new shape of its arguments."""
    options: Any = private_apis.known_compiler_options(_CUDA_OPTIONS if on_cuda else _CPU_OPTIONS)
    # The compiler's own CUDA graphs stay off: they belong to one thread, and Tune runs each trial in a new one.
    return torch.compile(function, dynamic=False, options=options)


def allow_many_shapes() -> None:
    """Raise torch's limits on recompiling. Each thread has its own, so they cannot be set once on import."""
    torch.compiler.config.recompile_limit = RECOMPILE_LIMIT
    torch.compiler.config.accumulated_recompile_limit = RECOMPILE_LIMIT


def step_key(recipe: TrainerRecipe, batch: Batch, device: torch.device) -> str:
    """Return a hash that is equal for steps which compile to the same kernels."""
    sections = recipe.model_dump(include={"task", "model"})
    shapes = batches.shapes([batch.inputs, batch.targets])
    return files.digest(repr([sections, recipe.training.precision, shapes, device.type]))


@contextmanager
def first_step(key: str, device: torch.device, activity: Callable[[str], None]) -> Iterator[None]:
    """Surround a step that may have to be compiled, so that only one process on this machine compiles it.

    The others wait, and then find the kernels in torch's cache. `activity` is told what the wait is for.
    """
    if key in _compiled_steps:
        yield
        return
    lock_path = Path(tempfile.gettempdir(), f"sortsweep_compiling_{os.getuid()}", key)
    activity("compiling the model")
    with ExitStack() as stack:
        stack.callback(activity, "")
        # The compiler creates millions of objects, which the collector would search again and again.
        stack.enter_context(without_garbage_collection())
        lock = files.try_lock(lock_path)
        if lock is None:
            _prepare_compiler(device)
            _wait_for(lock_path)
        else:
            stack.enter_context(lock)
        yield
    _compiled_steps.add(key)


def _prepare_compiler(device: torch.device) -> None:
    """Compile a trivial function, which imports the compiler and builds the C++ headers that all processes share."""
    # If nothing compiles here, the step itself reports why.
    with suppress(Exception):
        compile_function(_trivial, device.type == "cuda")(torch.zeros(64, device=device))


def _trivial(x: Tensor) -> Tensor:
    return x + 1


def _wait_for(lock_path: Path) -> None:
    """Wait until the lock is free. It is not kept, so that all who waited load the kernels at the same time."""
    lock = files.try_lock(lock_path, _PATIENCE_SECONDS)
    if lock is not None:
        lock.close()
