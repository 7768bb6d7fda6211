"""`evaluate`: score a saved model, and draw its maps."""

import io
import itertools
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sortsweep.api.load_model import load_model
from sortsweep.config import file_refs, schedule
from sortsweep.config.loading import with_overrides
from sortsweep.config.objective import Objective
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.errors import BadInput
from sortsweep.listener import Listener
from sortsweep.reports import pictures, plotting
from sortsweep.results import EvaluateResult, Tree
from sortsweep.sorting.saved import SortingModel
from sortsweep.sorting.schema import SortingRecipe
from sortsweep.store.picture import Picture, Style
from sortsweep.tracking.images import map_files
from sortsweep.trainer.flops import count_step_flops
from sortsweep.trainer.model import count_parameters
from sortsweep.trainer.runtime import choose_runtime
from sortsweep.trainer.saved import model_file, require_trust
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.scoring import Evaluator, loss_of
from sortsweep.usercode import installed
from sortsweep.utils import files
from sortsweep.utils.folders import StrPath
from sortsweep.utils.outputs import Output
from sortsweep.utils.process import restore_process_state

_PICTURE_MARK = "sortsweep evaluate"
"""The `Software` entry of the PNG files that `evaluate` writes, by which a later evaluation knows them."""


@restore_process_state()
def evaluate(
    model: StrPath,
    overrides: Overrides = None,
    *,
    data: StrPath | None = None,
    output: StrPath | None = None,
    device: str | None = None,
    allow_factory: bool = False,
    listener: Listener | None = None,
) -> EvaluateResult:
    """Score a saved model on its own task or on a changed one, and write its maps as a picture and as arrays.

    Example:
        >>> result = sortsweep.evaluate("runs/trained/best", {"task.sigma_min": 1e-3})
        >>> result["test"]["accuracy"]
        >>> sortsweep.evaluate("runs/trained/addition", {"task.dials.digits.target": 8}, allow_factory=True)

    Args:
        model: The saved model's file, or the folder of its training.
        overrides: Changes to `task` and `evaluation` keys, as values by dotted key or as `key=value` strings.
        data: A `.npz` file of recorded sequences, as for `task.data`. All of them are scored, unless the model was
            trained on this file; then only its validation and test splits are.
        output: The PNG, PDF or SVG file for the picture, or the `.npz` file for the arrays. The other of the two is
            written beside it. By default both are written beside the model.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. The default is CUDA if there is a GPU.
        allow_factory: Whether to run the Python code that is stored in the model's file, for a model or a task that
            comes from a factory. Allow it only for a file that you trust.
        listener: Is warned if the model does not give the loss that was stored with it. By default, the warning goes
            to the `sortsweep` logger.

    Returns:
        The validation `metrics`, the `test` scores, and the paths of the `heatmap` and of the arrays of the `maps`.

    Raises:
        BadInput: The model cannot be loaded, does not fit the changed task, or predicts NaN on it.
    """
    changes = as_mapping(overrides)
    installed.start_afresh()
    saved_model = load_model(model, device=device, allow_factory=allow_factory)
    training_recipe = saved_model.recipe
    _require_only_task_changes(changes)
    if data is not None:
        if not isinstance(saved_model, SortingModel):
            raise BadInput(
                "--data is for sequences to sort, but this model's task has named dials. Use --set task.args"
            )
        changes["task.data"] = str(data)

    recipe = _evaluation_recipe(training_recipe, changes)
    if "task.factory" not in changes:  # A factory that the caller names is trusted; one from the model's file is not.
        require_trust(model, recipe.task.factory, allow_factory)
    task = None
    if isinstance(saved_model, SortingModel):
        saved_model, task = saved_model.for_task(cast(SortingRecipe, recipe).task)
    picture_file, arrays_file = _choose_outputs(output, Path(model), recipe, changes)

    threads = training_recipe.preset.threads(torch.get_num_threads())
    runtime = choose_runtime(training_recipe, device, threads)
    with runtime.active():
        saved_model.to(getattr(torch, recipe.task.dtype))
        evaluator = Evaluator(recipe, saved_model.network, runtime.device, task)
        if "task.factory" not in changes:
            evaluator.task.load_weights(saved_model.task_weights, runtime.device)
        metrics, maps = evaluator.target()
        test_scores = evaluator.test().summary()
    loss = loss_of(metrics)
    if not math.isfinite(loss):
        raise BadInput("the model's predictions are NaN on this task")
    stored_loss = saved_model.stored_loss
    # The tolerance allows for the rounding of another device.
    if not changes and stored_loss is not None and not math.isclose(loss, stored_loss, rel_tol=1e-3, abs_tol=1e-7):
        (listener or Listener()).warn(
            f"The model's validation loss is {loss:.6g}, but was {stored_loss:.6g} when it was saved. Either the "
            "task's data or code has changed, or some of the model's state lies outside `state_dict`"
        )

    shown = Objective.for_metrics(metrics)
    _write_maps(maps, recipe.preset.picture_style(maps), f"target {shown.describe(metrics)}", picture_file, arrays_file)
    flops = _training_flops(training_recipe, recipe, changes)
    return {
        "metrics": {**metrics, "parameters": count_parameters(saved_model), "flops": flops},
        "test": test_scores,
        "heatmap": str(picture_file.path) if picture_file else None,
        "maps": str(arrays_file.path) if arrays_file else None,
    }


def _require_only_task_changes(changes: Tree) -> None:
    for key in changes:
        if not key.startswith(("task.", "evaluation.")):
            raise BadInput(f"--set: {key}: a trained model is fixed; only task and evaluation keys can change")


def _evaluation_recipe(training_recipe: TrainerRecipe, changes: Tree) -> TrainerRecipe:
    """The training's recipe with `changes` applied.

    The curriculum and the training settings might not be valid for the changed task. Nothing is trained here, so
    they are replaced by placeholders that are valid for any task.
    """
    replaced_sections: Tree = {
        "curriculum": {"windows": 1, "start": 1e-30} if training_recipe.preset.sorts else {"windows": 1},
        "training": {"batch_size": training_recipe.training.batch_size, "sequences": 1},
    }
    if "task.data" in changes:  # The data file decides the rest of the task, such as its length.
        replaced_sections["task"] = training_recipe.task.model_dump(include={"sigma_min", "sigma_max"})
    return with_overrides(training_recipe, replaced_sections | changes)


def _choose_outputs(
    output: StrPath | None, model: Path, recipe: TrainerRecipe, changes: Tree
) -> tuple[Output | None, Output | None]:
    """The files for the picture and for the arrays. A stream, such as `/dev/stdout`, gets only one of the two."""
    inputs = [model_file(model), *(Path(file.path) for file in file_refs.referenced_files(recipe).values())]
    main_file = Output.at(output or _default_picture(model, changes), (*plotting.EXTENSIONS, ".npz"), inputs)
    if main_file.ending == ".npz":
        return _file_beside(main_file, ".png", inputs), main_file
    return main_file, _file_beside(main_file, ".npz", inputs)


def _default_picture(model: Path, changes: Tree) -> Path:
    """Each set of changes gets a name of its own, so that its maps do not overwrite those of another task."""
    folder = model if model.is_dir() else model.parent
    if changes:
        return folder / f"maps-{files.digest(changes)[:6]}.png"
    return folder / "maps.png"


def _file_beside(main_file: Output, ending: str, inputs: Sequence[StrPath]) -> Output | None:
    """The companion of `main_file`. For the ending `.npz`, the names tried are `NAME.npz`, `NAME.maps1.npz`, ...

    The user did not choose this name, so it may overwrite nothing but a file of an earlier evaluation.
    """
    if main_file.is_stream:
        return None
    path = main_file.path.with_suffix(ending)
    numbers = itertools.count(1)
    while path.exists() and not (_holds_maps(path) or _is_picture_of_maps(path)):
        path = main_file.path.with_suffix(f".maps{next(numbers)}{ending}")
    return Output.at(path, [ending], inputs)


def _holds_maps(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.removesuffix(".npy") for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        return False
    return names == {"mu", "sigma", "error", "unweighted_error", "accuracy"} or any(
        name.startswith("dial/0/") for name in names
    )


def _is_picture_of_maps(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return bool(picture.info.get("Software") == _PICTURE_MARK)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _marked_png(picture: Image.Image) -> bytes:
    info = PngInfo()
    info.add_text("Software", _PICTURE_MARK)
    content = io.BytesIO()
    picture.save(content, "PNG", pnginfo=info)
    return content.getvalue()


def _write_maps(
    maps: Picture, style: Style | None, title: str, picture_file: Output | None, arrays_file: Output | None
) -> None:
    picture = pictures.bitmap(maps, None, title, None, style)
    if picture_file is not None:
        if picture_file.ending in (".pdf", ".svg"):
            figure = pictures.figure([(title, maps, None)], None, style)
            picture_file.write(plotting.render(figure, picture_file.ending))
        else:
            picture_file.write(_marked_png(picture))
    if arrays_file is not None:
        arrays_file.write(map_files(maps, picture)["npz"])


def _training_flops(training_recipe: TrainerRecipe, evaluation_recipe: TrainerRecipe, changes: Tree) -> int:
    """What it cost to train the model."""
    if "task.factory" not in changes or not training_recipe.preset.shapes_may_vary:
        return training_recipe.preset.training_flops()
    # Counting would run the training's task, which the caller may not have trusted.
    on_evaluated_task = training_recipe.model_copy(update={"task": evaluation_recipe.task})
    return count_step_flops(on_evaluated_task) * schedule.total_steps(training_recipe)
