"""`sort`: a saved model's prediction for an array."""

import math
from functools import cache
from pathlib import Path

import numpy as np
import torch

from sortsweep.api.load_model import load_model
from sortsweep.errors import BadInput
from sortsweep.listener import Listener
from sortsweep.models.saved import model_file
from sortsweep.results import SortResult
from sortsweep.training.runtime import choose_runtime, threads_for
from sortsweep.utils.folders import StrPath
from sortsweep.utils.outputs import Output

_CHUNK_VALUES = 2**21


def sort(
    model: StrPath,
    source: StrPath,
    output: StrPath,
    *,
    device: str | None = None,
    allow_factory: bool = False,
    listener: Listener | None = None,
) -> SortResult:
    """Write the model's prediction for a .npy array, a chunk at a time."""
    target = Output.at(output, [".npy"], reads=[source, model_file(Path(model))], any_name=True)
    saved = load_model(model, device=device, allow_factory=allow_factory)
    array, warn = _open_array(Path(source)), cache((listener or Listener()).warn)
    saved, single = saved.for_array(array, source), saved.is_single(array)
    count, size = 1 if single else len(array), max(1, _CHUNK_VALUES // max(math.prod(array.shape[1:]), 1))
    with (
        choose_runtime(saved.recipe, device, threads_for(saved.recipe, torch.get_num_threads())).active(),
        target.writing() as scratch,
        scratch.open("wb") as file,
    ):
        for first in range(0, max(count, 1), size):
            array = _open_array(Path(source))  # mapped anew, so that pages already read are let go
            found = saved.predict(array if single else array[first : first + size], source, first, warn)
            if not first:
                shape = found.shape if single else (count, *found.shape[1:])
                header = {"descr": found.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(found.tobytes())
    return {"output": str(target.path), "shape": list(shape), "dtype": found.dtype.name}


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
