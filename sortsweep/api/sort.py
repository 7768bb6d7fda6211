"""`sort`: write a saved model's prediction for an array."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from sortsweep.api.load_model import load_model
from sortsweep.errors import BadInput
from sortsweep.listener import Listener
from sortsweep.results import SortResult
from sortsweep.sorting.saved import SortingModel
from sortsweep.trainer.runtime import choose_runtime
from sortsweep.trainer.saved import model_file
from sortsweep.utils.folders import StrPath
from sortsweep.utils.outputs import Output

_CHUNK_VALUES = 2**21
"""About this many numbers of the input are in memory at a time."""


def sort(
    model: StrPath,
    source: StrPath,
    output: StrPath,
    *,
    device: str | None = None,
    allow_factory: bool = False,
    listener: Listener | None = None,
) -> SortResult:
    """Run a saved model on the array in one `.npy` file, and write its prediction to another.

    The array is read a chunk at a time, so it may be larger than memory. For an array that is already in memory, use
    `load_model(...).predict`.

    Args:
        model: The saved model's file, or the folder of its training.
        source: A `.npy` file that holds a batch of sequences of shape (b, n, d), or one sequence of shape (n, d).
        output: The `.npy` file to write. It is left as it was if the prediction fails.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. The default is CUDA if there is a GPU.
        allow_factory: Whether to run the Python code that is stored in the model's file, for a model that comes from
            a factory. Allow it only for a file that you trust.
        listener: Receives a warning if the input has to be rounded. By default, it goes to the `sortsweep` logger.

    Returns:
        The path of the `output`, and the `shape` and `dtype` of the array in it.

    Raises:
        BadInput: The model or the array cannot be read, or the array does not fit the model.
    """
    listener = listener or Listener()
    output_file = Output.at(output, [".npy"], reads=[source, model_file(Path(model))], any_name=True)
    saved_model = load_model(model, device=device, allow_factory=allow_factory)
    if not isinstance(saved_model, SortingModel):
        raise BadInput(
            f"{model} was trained on a task with named dials, which is not about sorting. To run it, call "
            "sortsweep.load_model(path, allow_factory=True) in Python"
        )
    array = _open_array(Path(source))
    saved_model = saved_model.for_array(array, source)
    batch_length = None if saved_model.is_single(array) else len(array)

    threads = saved_model.recipe.preset.threads(torch.get_num_threads())
    runtime = choose_runtime(saved_model.recipe, device, threads)
    warn_once = cache(listener.warn)  # Every chunk would repeat the same warning.
    with runtime.active(), output_file.writing() as scratch, scratch.open("wb") as file:
        predictions = _predict_in_chunks(saved_model, source, array, warn_once)
        shape, dtype = _write_npy(file, predictions, batch_length)
    return {"output": str(output_file.path), "shape": list(shape), "dtype": dtype.name}


def _open_array(path: Path) -> np.ndarray:
    """Map a `.npy` file into memory without reading its values."""
    try:
        with path.open("rb") as file:
            magic = file.read(6)
        if magic == np.lib.format.MAGIC_PREFIX:
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}") from error
    except Exception as error:  # NumPy raises many kinds of error for a damaged header.
        if "Python objects" in str(error):
            raise BadInput(f"{path} holds Python objects, which are never unpickled. Save plain numbers") from error
        raise BadInput(f"{path} is truncated or damaged: {error}") from error
    kind = "a .npz archive" if magic.startswith(b"PK") else "not a .npy file"
    raise BadInput(f"{path} is {kind}. Save one array with numpy.save")


def _predict_in_chunks(
    model: SortingModel, source: StrPath, array: np.ndarray, warn: Callable[[str], None]
) -> Iterator[np.ndarray]:
    """Yield the predictions for `array`, which is mapped from `source`. Even an empty array has one chunk."""
    if model.is_single(array):
        yield model.predict(array, source, 0, warn)
        return
    values_per_sequence = max(math.prod(array.shape[1:]), 1)
    chunk_length = max(_CHUNK_VALUES // values_per_sequence, 1)
    for start in range(0, max(len(array), 1), chunk_length):
        # Mapping the file again for each chunk releases the pages that the previous chunk read.
        chunk = _open_array(Path(source))[start : start + chunk_length]
        yield model.predict(chunk, source, start, warn)


def _write_npy(
    file: BinaryIO, chunks: Iterator[np.ndarray], batch_length: int | None
) -> tuple[tuple[int, ...], np.dtype]:
    """Write the chunks as one array, and return its shape and dtype. `batch_length` is None for a single sequence."""
    # Only a prediction tells the shape and dtype of the model's output, which the header needs.
    first_chunk = next(chunks)
    if not isinstance(first_chunk, np.ndarray):
        raise BadInput(
            f"the model returns a {type(first_chunk).__name__}, which a .npy file cannot hold. Use sortsweep.load_model"
        )
    shape = first_chunk.shape if batch_length is None else (batch_length, *first_chunk.shape[1:])
    header = {"descr": first_chunk.dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    file.write(first_chunk.tobytes())
    for chunk in chunks:
        file.write(chunk.tobytes())
    return shape, first_chunk.dtype
