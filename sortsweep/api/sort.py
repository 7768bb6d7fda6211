"""`sort`: a saved model's prediction for an array."""

import math
from pathlib import Path

import numpy as np
import torch

from sortsweep import files
from sortsweep.api.load_model import load_model
from sortsweep.errors import BadInput
from sortsweep.folders import StrPath
from sortsweep.results import SortResult
from sortsweep.training.runtime import choose_runtime, threads_for

_CHUNK_VALUES = 2**21


def sort(
    model: StrPath,
    source: StrPath,
    output: StrPath,
    *,
    device: str | None = None,
    allow_factory: bool = False,
) -> SortResult:
    """Write the model's prediction for a .npy array, a chunk at a time."""
    saved, target = load_model(model, device=device, allow_factory=allow_factory), files.output_path(output)
    array = _open_array(Path(source))
    saved.check_layout(array, source)
    shape, dtype = array.shape, np.dtype(saved.recipe.task.dtype)
    count, size = shape[0] if array.ndim == 3 else 1, max(1, _CHUNK_VALUES // math.prod(shape[-2:]))
    with (
        choose_runtime(saved.recipe, device, threads_for(saved.recipe, torch.get_num_threads())).active(),
        files.replacing(target) as scratch,
        scratch.open("wb") as file,
    ):
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        for first in range(0, count, size):
            array = _open_array(Path(source))  # mapped anew, so that pages already read are let go
            chunk = array[first : first + size] if array.ndim == 3 else array
            file.write(saved.predict(chunk, source, first).tobytes())
    return {"output": str(target), "shape": list(shape), "dtype": dtype.name}


def _open_array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            start = file.read(6)
        if start != np.lib.format.MAGIC_PREFIX:
            kind = "a .npz archive" if start.startswith(b"PK") else "not a .npy file"
            raise BadInput(f"{path} is {kind}. Save one array with numpy.save")
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}") from error
    except BadInput:
        raise
    except Exception as error:  # numpy raises many kinds for a damaged header
        if "Python objects" in str(error):
            raise BadInput(f"{path} holds Python objects, which are never unpickled. Save plain numbers") from error
        raise BadInput(f"{path} is truncated or damaged: {error}") from error
