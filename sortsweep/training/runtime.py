"""Where and how a recipe is trained. All of it can change a result's last bits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch

from sortsweep.config import cost, schedule
from sortsweep.config.schema import Recipe
from sortsweep.results import RuntimeIdentity
from sortsweep.training.devices import pick_device

# Where `training.compile: auto` expects to repay the minute or so that compiling takes. On a GPU it fuses
# kernels. On a CPU only the models of `models/fused.py` gain much, and their files ask for it.
COMPILE_GPU_STEPS = 20_000


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    threads: int = 1
    compiled: bool = False
    captured: bool = False
    """Replay steps as CUDA graphs. Not part of the identity: a graph is used only if it gives the same bits."""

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
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        flags = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
        settings = [(flag, "fp32_precision", "ieee") for flag in flags]
        settings += [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]  # type: ignore[list-item]
        with ExitStack() as stack:
            for owner, name, _ in settings:
                stack.callback(setattr, owner, name, getattr(owner, name))
            with suppress(RuntimeError):  # the old switch cannot be read where it disagrees with the new ones
                stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
                cudnn.allow_tf32 = False  # a model's `cudnn.flags` reads it
            for setting in settings:
                setattr(*setting)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(self.threads)
            # Freeing one large block makes glibc keep freed memory; otherwise each step faults its pages in anew.
            torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
            stack.enter_context(torch.autocast("cuda" if self.device.type == "cuda" else "cpu", enabled=False))
            yield


def threads_for(recipe: Recipe, cores: float = 1) -> int:
    """For a trial and a final training alike, since they share windows only on equal threads."""
    return 1 if cost.is_small(recipe) else max(int(cores), 1)


def choose_runtime(recipe: Recipe, device: str | None = None, threads: int = 1) -> Runtime:
    chosen = pick_device(device)
    return Runtime(chosen, threads, should_compile(recipe, chosen), captured=chosen.type == "cuda")


def should_compile(recipe: Recipe, device: torch.device) -> bool:
    if recipe.training.compile == "auto":
        return device.type == "cuda" and schedule.total_steps(recipe) >= COMPILE_GPU_STEPS
    return recipe.training.compile == "always"
