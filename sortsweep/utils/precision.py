"""torch's switches for the precision of float32 matrix products, convolutions and RNNs.

The switches are global, and many training scripts turn TF32 on when they are imported. Near 10, TF32 cannot resolve
less than 0.008, while neighbouring scores in a sequence of the paper's task can be 3e-5 apart.

torch has an older and a newer set of switches, and it raises when it reads an older one that disagrees with the newer
ones. Setting an older switch also sets the newer ones.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


def _operations() -> list[Any]:
    """Return the objects that have the newer switch, `fp32_precision`."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    mkldnn = backends.mkldnn
    return [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]


@contextmanager
def restore_precision() -> Iterator[None]:
    """Undo any change that the block makes to the switches, or to cuDNN's choice of kernels."""
    cudnn = torch.backends.cudnn
    # The callbacks run in reverse order, so the newer switches are restored last.
    with ExitStack() as stack:
        for owner in (*_operations(), cudnn, torch.backends):
            stack.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        stack.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        stack.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        yield


def use_full_precision() -> None:
    """Turn TF32 off, and make cuDNN deterministic."""
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    for operation in _operations():
        operation.fp32_precision = "ieee"
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.benchmark = False


@contextmanager
def deterministic_algorithms() -> Iterator[None]:
    """Have torch use deterministic kernels within the block, and warn of an operation that has none."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with ExitStack() as stack:
        if not torch.are_deterministic_algorithms_enabled():
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
            # torch would also fill every new tensor, which costs a kernel each.
            settings: Any = torch.utils.deterministic
            stack.callback(setattr, settings, "fill_uninitialized_memory", settings.fill_uninitialized_memory)
            settings.fill_uninitialized_memory = False
        yield


def is_full_precision() -> bool:
    """Return whether no switch allows a float32 operation to round its inputs."""
    return all(operation.fp32_precision in ("ieee", "none") for operation in _operations())


@contextmanager
def tf32() -> Iterator[None]:
    """Let a GPU use TF32 within the block. A CPU's results stay the same."""
    with restore_precision():
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.backends.cudnn.allow_tf32 = True
        yield
