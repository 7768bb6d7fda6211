"""Where and how a recipe is trained. All of it can change a result's last bits."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch

from sortsweep.config import cost, schedule
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.results import Gpu, RuntimeIdentity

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


# The devices that torch can really use here.

_BUILDS = {12: "cu126", 13: "cu130"}
"""A build of torch runs on any driver of its major CUDA version or a later one."""


def gpus() -> list[Gpu]:
    """Raises if torch counts GPUs and cannot compute on them."""
    if pick_device().type == "cpu":
        return []
    found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [{"name": gpu.name, "memory": gpu.total_memory} for gpu in found]


def pick_device(name: str | None = None) -> torch.device:
    # The count comes from the driver's management library, which answers even where CUDA cannot start.
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.device_count() else "cpu"
    kind, _, index = str(name).lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise BadInput(f"--device needs auto, cpu, cuda or cuda:N, but is {name!r}")
    device = torch.device(str(name).lower())
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise BadInput(f"--device is {name}, but torch {torch.__version__} sees {torch.cuda.device_count()} GPUs")
    try:
        torch.ones(1, device=device).sum().item()
    except Exception as error:
        raise SortsweepError(f"{_explain(error)}. With CUDA_VISIBLE_DEVICES set empty, the CPU is used") from error
    return device


def _explain(error: Exception) -> str:
    smi = shutil.which("nvidia-smi")
    banner = subprocess.run([smi], capture_output=True, text=True, timeout=60).stdout if smi else ""
    driver = re.search(r"Driver Version: ([\d.]+)\s+CUDA Version: ((\d+)[\d.]*)", banner)
    build = f"torch {torch.__version__}, built for CUDA {torch.version.cuda}"
    if not driver or int(driver[3]) >= int(str(torch.version.cuda or 0).partition(".")[0]):
        return f"{build}, cannot use this GPU: {describe(error)}"
    fix = "Update the driver"
    if tag := _BUILDS.get(int(driver[3])):
        fix += f", or install torch=={torch.__version__.partition('+')[0]}+{tag} from PyTorch's own index"
    return f"the NVIDIA driver {driver[1]} supports CUDA up to {driver[2]}, which is too old for {build}. {fix}"
