"""`evaluate`: a saved model's scores and maps."""

import itertools
import math
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import torch

from sortsweep.api.load_model import load_model
from sortsweep.config import file_refs, schedule
from sortsweep.config.loading import with_overrides
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.errors import BadInput
from sortsweep.models.network import count_parameters, count_step_flops
from sortsweep.models.saved import model_file, require_trust
from sortsweep.reports import plotting
from sortsweep.reports.heatmap import heatmap, maps_figure
from sortsweep.results import EvaluateResult
from sortsweep.tasks.recorded import RecordedTask
from sortsweep.tasks.scoring import Evaluator
from sortsweep.tasks.sorting.maps import Maps
from sortsweep.tracking.images import map_files
from sortsweep.training.runtime import choose_runtime, threads_for
from sortsweep.utils import files
from sortsweep.utils.folders import StrPath
from sortsweep.utils.outputs import Output
from sortsweep.utils.process import restore_process_state


@restore_process_state()
def evaluate(
    model: StrPath,
    overrides: Overrides = None,
    *,
    data: StrPath | None = None,
    output: StrPath | None = None,
    device: str | None = None,
    allow_factory: bool = False,
) -> EvaluateResult:
    """Metrics and maps, on the model's task or a changed one. The maps go to `output`, or beside the model.

    `data` is a .npz file as for `task.data`. All of it is scored, unless the model was trained on it.
    """
    changes = as_mapping(overrides)
    saved = load_model(model, device=device, allow_factory=allow_factory)
    trained = saved.recipe
    for key in changes:
        if not key.startswith(("task.", "evaluation.")):
            raise BadInput(f"--set: {key}: a trained model is fixed; only task and evaluation keys can change")
    changes |= {} if data is None else {"task.data": str(data)}
    # The training is history, and need not fit the changed task.
    history = {
        "curriculum": {"lambdas": [1e-30]},
        "training": {"batch_size": trained.training.batch_size, "sequences": 1},
    }
    if "task.data" in changes:
        history["task"] = trained.task.model_dump(include={"sigma_min", "sigma_max"})
    recipe = with_overrides(trained, history | changes)
    if "task.factory" not in changes:
        require_trust(model, recipe.task.factory, allow_factory)
    if recipe.task.dim != trained.task.dim:
        raise BadInput(f"task.dim: the model was built for {trained.task.dim}, and cannot take {recipe.task.dim}")
    unseen = recipe.task.data is not None and recipe.task.data_sha256 != trained.task.data_sha256
    task, saved = RecordedTask(recipe.task, whole=True) if unseen else None, saved.for_length(recipe.task.length)
    home = Path(model) if Path(model).is_dir() else Path(model).parent
    default = home / (f"maps-{files.digest(changes)[:6]}.png" if changes else "maps.png")
    reads = [model_file(Path(model)), *(Path(file.path) for file in file_refs.referenced_files(recipe).values())]
    picture, arrays = _outputs(Output.at(output or default, (*plotting.ENDINGS, ".npz"), reads), reads)
    runtime = choose_runtime(trained, device, threads_for(trained, torch.get_num_threads()))
    with runtime.active():
        evaluator = Evaluator(recipe, saved.to(getattr(torch, recipe.task.dtype)), runtime.device, task)
        (metrics, maps), test = evaluator.target(), evaluator.test().summary()
    if not math.isfinite(metrics["error"]):
        raise BadInput("the model's predictions are NaN on this task")
    title = f"target accuracy {metrics['accuracy']:.3f}"
    content = map_files(maps, heatmap(maps, None, title))
    if picture:
        drawn = picture.ending in (".pdf", ".svg")
        picture.write(plotting.render(maps_figure([(title, maps, None)]), picture.ending) if drawn else content["png"])
    if arrays:
        arrays.write(content["npz"])
    counted = trained.model_copy(update={"task": recipe.task}) if trained.model.factory else trained  # by running it
    flops = count_step_flops(counted) * schedule.total_steps(trained)
    return {
        "metrics": {**metrics, "parameters": count_parameters(saved), "flops": flops},
        "test": test,
        "heatmap": str(picture.path) if picture else None,
        "maps": str(arrays.path) if arrays else None,
    }


def _outputs(named: Output, reads: Sequence[StrPath]) -> tuple[Output | None, Output | None]:
    """The picture and the arrays. The one that the user did not name goes beside the other, over nothing of theirs."""
    if named.is_stream:
        return (None, named) if named.ending == ".npz" else (named, None)
    ending = ".png" if named.ending == ".npz" else ".npz"
    names = (named.path.with_suffix(f".maps{count}{ending}" if count else ending) for count in itertools.count())
    beside = Output.at(next(path for path in names if not path.exists() or _holds_maps(path)), [ending], reads)
    return (beside, named) if named.ending == ".npz" else (named, beside)


def _holds_maps(path: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return set(archive.namelist()) == {f"{field.name}.npy" for field in fields(Maps)}
    return False
