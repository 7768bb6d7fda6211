"""`load_model`, `evaluate` and `sort`: using a saved model."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sortsweep import files
from sortsweep.config import schedule
from sortsweep.config.loading import vary
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.errors import BadInput
from sortsweep.folders import StrPath
from sortsweep.models.network import count_parameters, count_step_flops
from sortsweep.models.saved import SavedModel, read_model
from sortsweep.sorting.evaluation import Evaluator
from sortsweep.training.runtime import choose_runtime, pick_device

_CHUNK_VALUES = 2**21


def load_model(path: StrPath, *, device: str | None = "cpu", allow_factory: bool = False) -> SavedModel:
    """A module that maps (b, n, d) or (n, d) tensors; `.predict` does the same for arrays.

    A model from a factory runs that Python code, so it loads only with `allow_factory`.
    """
    return read_model(Path(path), allow_factory).to(pick_device(device))


def evaluate(
    model: StrPath,
    overrides: Overrides = None,
    *,
    output: StrPath | None = None,
    device: str | None = None,
    allow_factory: bool = False,
) -> dict[str, Any]:
    """Metrics and maps, on the model's task or a changed one. The maps go to `output`, or beside the model."""
    from sortsweep.plots.heatmap import heatmap
    from sortsweep.tracking.images import map_files

    changes = as_mapping(overrides)
    saved = load_model(model, device=device, allow_factory=allow_factory)
    trained = saved.recipe
    for key in changes:
        if not key.startswith(("task.", "evaluation.")):
            raise BadInput(f"--set: {key}: a trained model is fixed; only task and evaluation keys can change")
    # The schedule and the data are history, and need not fit the changed task.
    recipe = vary(trained, changes | {"curriculum": {"windows": 1}, "training.reuse_data": False})
    for key in ("length", "dim"):
        if getattr(recipe.task, key) != getattr(trained.task, key):
            raise BadInput(f"--set: task.{key}: the model was built for {getattr(trained.task, key)}")
    home = Path(model) if Path(model).is_dir() else Path(model).parent
    default = home / (f"maps-{files.digest(changes)[:6]}.png" if changes else "maps.png")
    picture = files.output_path(output or default)
    runtime = choose_runtime(trained, device)
    with runtime.active():
        evaluator = Evaluator(recipe, saved.to(getattr(torch, recipe.task.dtype)), runtime.device)
        (metrics, maps), test = evaluator.target(), evaluator.test().summary()
    if not math.isfinite(metrics["error"]):
        raise BadInput("the model's predictions are NaN on this task")
    content = map_files(maps, heatmap(maps, None, f"target accuracy {metrics['accuracy']:.3f}"))
    paths = {ending: picture.with_suffix(f".{ending}") for ending in content}
    for ending, path in paths.items():
        files.write(path, content[ending])
    costs = {
        "parameters": count_parameters(saved),
        "flops": count_step_flops(trained) * schedule.total_steps(trained),
    }
    return {"metrics": metrics | costs, "test": test, "heatmap": str(paths["png"]), "maps": str(paths["npz"])}


def sort(
    model: StrPath,
    source: StrPath,
    output: StrPath,
    *,
    device: str | None = None,
    allow_factory: bool = False,
) -> dict[str, Any]:
    """Write the model's prediction for a .npy array, a chunk at a time."""
    saved, target = load_model(model, device=device, allow_factory=allow_factory), files.output_path(output)
    array = _open_array(Path(source))
    saved.check_layout(array, source)
    shape, dtype = array.shape, np.dtype(saved.recipe.task.dtype)
    count, size = shape[0] if array.ndim == 3 else 1, max(1, _CHUNK_VALUES // math.prod(shape[-2:]))
    with (
        choose_runtime(saved.recipe, device).active(),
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
