"""Finding the devices that torch can really use. This module imports torch."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import torch

from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.utils.machines import Gpu

_TORCH_BUILDS = {12: "cu126", 13: "cu130"}
"""The build of torch for each major CUDA version. A build runs on any driver of its major version or a later one."""


def gpus() -> list[Gpu]:
    """Return this machine's GPUs. Raise SortsweepError if torch counts GPUs but cannot compute on them."""
    if pick_device().type == "cpu":
        return []
    properties = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    exclusive = "E. Process" in _nvidia_smi_output()
    return [
        {"name": gpu.name, "memory": gpu.total_memory, "mps": uses_mps(), "exclusive": exclusive} for gpu in properties
    ]


def uses_mps() -> bool:
    """Return whether NVIDIA's Multi-Process Service is running, under which processes use a GPU at the same time."""
    # CUDA looks for the service's daemon in the same place.
    return Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control").exists()


def pick_device(name: str | None = None) -> torch.device:
    """Return the device `cpu`, `cuda` or `cuda:N`, after trying it out. None and `auto` mean a GPU if there is one."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.device_count() else "cpu"
    lowercase_name = str(name).lower()
    kind, _, index = lowercase_name.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise BadInput(f"--device needs auto, cpu, cuda or cuda:N, but is {name!r}")
    device = torch.device(lowercase_name)
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise BadInput(f"--device is {name}, but torch {torch.__version__} sees {torch.cuda.device_count()} GPUs")

    # The count of GPUs comes from the driver's management library, which answers even where CUDA cannot start.
    # Only a computation shows that the device works.
    try:
        torch.ones(1, device=device).sum().item()
    except Exception as error:
        explanation = _explain_unusable_gpu(error)
        raise SortsweepError(f"{explanation}. With CUDA_VISIBLE_DEVICES set empty, the CPU is used") from error
    return device


def _explain_unusable_gpu(error: Exception) -> str:
    """Say why torch cannot compute on a GPU. The usual cause is a driver that is too old for this build of torch."""
    torch_build = f"torch {torch.__version__}, built for CUDA {torch.version.cuda}"
    torch_cuda_major = int(str(torch.version.cuda or 0).partition(".")[0])
    driver = re.search(
        r"Driver Version: (?P<version>[\d.]+)\s+CUDA Version: (?P<cuda>(?P<cuda_major>\d+)[\d.]*)",
        _nvidia_smi_output(),
    )
    if driver is None or int(driver["cuda_major"]) >= torch_cuda_major:
        return f"{torch_build}, cannot use this GPU: {describe(error)}"

    fix = "Update the driver"
    fitting_build = _TORCH_BUILDS.get(int(driver["cuda_major"]))
    if fitting_build:
        torch_release = torch.__version__.partition("+")[0]
        fix += f", or install torch=={torch_release}+{fitting_build} from PyTorch's own index"
    return (
        f"the NVIDIA driver {driver['version']} supports CUDA up to {driver['cuda']}, "
        f"which is too old for {torch_build}. {fix}"
    )


def _nvidia_smi_output() -> str:
    program = shutil.which("nvidia-smi")
    if program is None:
        return ""
    return subprocess.run([program], capture_output=True, text=True, timeout=60).stdout
