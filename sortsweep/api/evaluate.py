"""`evaluate`: a saved model's scores and maps."""

import math
from pathlib import Path

import torch

from sortsweep import files
from sortsweep.api.load_model import load_model
from sortsweep.config import schedule
from sortsweep.config.loading import vary
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.errors import BadInput
from sortsweep.folders import StrPath
from sortsweep.host import borrowed
from sortsweep.models.network import count_parameters, count_step_flops
from sortsweep.results import EvaluateResult
from sortsweep.sorting.evaluation import Evaluator
from sortsweep.training.runtime import choose_runtime, threads_for


@borrowed()
def evaluate(
    model: StrPath,
    overrides: Overrides = None,
    *,
    output: StrPath | None = None,
    device: str | None = None,
    allow_factory: bool = False,
) -> EvaluateResult:
    """Metrics and maps, on the model's task or a changed one. The maps go to `output`, or beside the model."""
    from sortsweep.reports.heatmap import heatmap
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
    runtime = choose_runtime(trained, device, threads_for(trained, torch.get_num_threads()))
    with runtime.active():
        evaluator = Evaluator(recipe, saved.to(getattr(torch, recipe.task.dtype)), runtime.device)
        (metrics, maps), test = evaluator.target(), evaluator.test().summary()
    if not math.isfinite(metrics["error"]):
        raise BadInput("the model's predictions are NaN on this task")
    content = map_files(maps, heatmap(maps, None, f"target accuracy {metrics['accuracy']:.3f}"))
    paths = {ending: picture.with_suffix(f".{ending}") for ending in content}
    for ending, path in paths.items():
        files.write(path, content[ending])
    flops = count_step_flops(trained) * schedule.total_steps(trained)
    return {
        "metrics": {**metrics, "parameters": count_parameters(saved), "flops": flops},
        "test": test,
        "heatmap": str(paths["png"]),
        "maps": str(paths["npz"]),
    }
