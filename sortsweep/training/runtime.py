"""Where and how a recipe is trained. All of it can change a result's last bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from sortsweep.config import cost, schedule
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput
from sortsweep.results import RuntimeIdentity

# Where `training.compile: auto` expects to repay the minute or so that compiling takes. A GPU saves launches
# on every step. On a CPU only the models of `models/fused.py` gain much, and their files ask for it.
COMPILE_GPU_STEPS = 20_000


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    threads: int = 1
    compiled: bool = False

    def identity(self) -> RuntimeIdentity:
        threads = self.threads if self.device.type == "cpu" else None
        return {
            "device": self.device.type,
            "threads": threads,
            "compiled": self.compiled,
            "torch": torch.__version__,
        }

    @contextmanager
    def active(self) -> Iterator[None]:
        """Set the thread count and full precision, and give the caller's settings back."""
        # TF32 resolves 0.008 near 10, and neighbouring scores can be 3e-5 apart.
        backends: Any = torch.backends
        flags = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul]
        threads, precisions = torch.get_num_threads(), [flag.fp32_precision for flag in flags]
        torch.set_num_threads(self.threads)
        # Freeing one large block makes glibc keep freed memory; otherwise each step faults its pages in anew.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
        for flag in flags:
            flag.fp32_precision = "ieee"
        try:
            with torch.autocast("cuda" if self.device.type == "cuda" else "cpu", enabled=False):
                yield
        finally:
            torch.set_num_threads(threads)
            for flag, precision in zip(flags, precisions, strict=True):
                flag.fp32_precision = precision


def pick_device(name: str | None = None) -> torch.device:
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise BadInput(f"--device needs auto, cpu, cuda or cuda:N, but is {name!r}")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise BadInput(f"--device is {name}, but torch {torch.__version__} sees {torch.cuda.device_count()} GPUs")
    return torch.device(str(name).lower())


def threads_for(recipe: Recipe, cores: float = 1) -> int:
    """For a trial and a final training alike, since they share windows only on equal threads."""
    return 1 if cost.is_small(recipe) else max(int(cores), 1)


def choose_runtime(recipe: Recipe, device: str | None = None, threads: int = 1) -> Runtime:
    chosen = pick_device(device)
    return Runtime(chosen, threads, should_compile(recipe, chosen))


def should_compile(recipe: Recipe, device: torch.device) -> bool:
    if recipe.training.compile == "auto":
        return device.type == "cuda" and schedule.total_steps(recipe) >= COMPILE_GPU_STEPS
    return recipe.training.compile == "always"
