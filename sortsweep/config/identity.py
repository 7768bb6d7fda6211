"""What of a recipe decides its results."""

from dataclasses import astuple
from pathlib import PurePath
from typing import Any

from sortsweep.config import schedule, user_code
from sortsweep.config.schema import Recipe
from sortsweep.results import Tree
from sortsweep.utils.files import digest

_RATE_KEYS = {"lr", "lr_coupling", "lr_schedule", "warmup", "decay"}


def result_settings(recipe: Recipe) -> Tree:
    """All but the windows, which hold the curriculum and the rates, and `compile`, which is the runtime's.

    A key counts unless it is left out here, so a new one cannot be forgotten.
    """
    model, unused = recipe.model, set[str]()
    if model.body == "cnn":
        unused |= {"heads", "ff_width", "norm"}
    if model.stem == "mlp":
        unused |= {"channels"}
    if model.factory:
        unused |= {"stem", "body", "head", "norm", "width", "layers", "heads", "ff_width", "channels"}
    left_out: Any = {"curriculum": True, "model": unused, "training": {*_RATE_KEYS, "compile"}, "evaluation": {"test"}}
    data = recipe.model_dump(exclude=left_out)
    del data["task"]["data"], data["model"]["init"]  # a file counts by its content, not by its place
    for key, (source, files, _) in user_code.KEYS.items():
        section, name = data[key.partition(".")[0]], key.partition(".")[2]
        section[files] = {path: f if isinstance(f, str) else f["sha256"] for path, f in section[files].items()}
        if section[source] is not None:
            section[name] = PurePath(section[name] or "").name
    return data


def training_identity(recipe: Recipe) -> str:
    """Equal for recipes that are the same training."""
    return digest(
        [result_settings(recipe), recipe.training.compile, [astuple(window) for window in schedule.resolve(recipe)]]
    )
