"""The devices that torch can really use here."""

import re
import shutil
import subprocess

import torch

from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.results import Gpu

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
