"""The metrics, params and tags of a run, as MLflow's objects. `Experiment` decides when to write them."""

import colorsys
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from sortsweep.config import dotted_keys, schedule
from sortsweep.config.key_rules import holds_file_content
from sortsweep.config.objective import COSTS
from sortsweep.config.schema import Recipe
from sortsweep.store.windows import WindowRecord, WindowResult
from sortsweep.tracking import metric_keys
from sortsweep.tracking.view import RunView

MAX_TAG_LENGTH = 5000
_MAX_PARAM_LENGTH = 6000
_DEFAULT_PARAMS = ("seed", "training.lr", "training.lr_coupling", "curriculum.control")
"""The params of a run that has no searched keys."""
_NOT_SCORES = (*COSTS, "precision_saturated")
_GOLDEN_ANGLE = 0.381966
"""As a fraction of the circle."""
_LUMINANCES = (0.21, 0.15, 0.27)
"""Colours of these luminances have a contrast of 3 to 1 or more, on the UI's light background and on its dark one."""


def window_metrics(window: WindowResult, view: RunView, record: WindowRecord | None) -> list[Metric]:
    """The rows of `window`, which is one of the view's. The loss curve comes from the stored `record`."""
    values: dict[str, Any] = {
        metric_keys.RATE: window.lr,
        metric_keys.FLOPS: window.metrics["flops"] or None,
        metric_keys.STEPS: window.steps,
        metric_keys.SECONDS: sum(earlier.seconds for earlier in view.windows[: window.number]),
    }
    for name, value in window.dials.items():
        values[metric_keys.dial_key(name)] = value
    for name, score in window.window.items():
        values[metric_keys.window_score_key(name, window.dials)] = score
    for name, score in window.metrics.items():
        if name not in _NOT_SCORES:
            values[metric_keys.metric_key("target", name)] = score

    timestamp = _timestamp()
    # MLflow raises an error for None.
    rows = [Metric(key, float(value), timestamp, window.number) for key, value in values.items() if value is not None]
    rows += _log_dial_metrics(window, view.recipe)
    if record is not None and len(record.losses):
        # The record counts steps from the start of its window, and the chart from the start of the schedule.
        steps = record.loss_steps + (window.steps - record.loss_steps[-1])
        for step, loss in zip(steps, record.losses, strict=True):
            # MLflow would silently store a numpy integer as raw bytes.
            rows.append(Metric("train/loss", float(loss), timestamp, int(step)))
    return rows


def _log_dial_metrics(window: WindowResult, recipe: Recipe | None) -> list[Metric]:
    """The logarithm of each log dial. The UI's axes are linear, so on a chart of the dial most windows lie on zero."""
    log_dials = [] if recipe is None else [dial.name for dial in recipe.task.all_dials() if dial.log]
    return [
        Metric(metric_keys.log_dial_key(name), math.log10(value), _timestamp(), window.number)
        for name, value in window.dials.items()
        if name in log_dials
    ]


def score_metrics(scores: Mapping[str, float], step: int) -> list[Metric]:
    """The rows of `RunView.scores`."""
    timestamp = _timestamp()
    return [Metric(f"score/{name}", value, timestamp, step) for name, value in scores.items()]


def params_and_tags(recipe: Recipe, searched: Mapping[str, object]) -> tuple[list[Param], list[RunTag]]:
    """The searched keys as params, and the whole recipe as tags.

    The UI prints every param above a run's heatmap, so the whole recipe as params would push that out of sight.
    """
    with_lists = schedule.with_explicit_lists(recipe)
    values = dotted_keys.flatten(with_lists.to_dict()) | dotted_keys.flatten(recipe.to_dict())
    shown = searched or {key: values[key] for key in _DEFAULT_PARAMS if key in values}
    params = [Param(key, str(value)[:_MAX_PARAM_LENGTH]) for key, value in shown.items()]
    tags = [RunTag(f"recipe.{key}", str(value)[:MAX_TAG_LENGTH]) for key, value in values.items() if _gets_a_tag(key)]
    return params, tags


def _gets_a_tag(key: str) -> bool:
    """MLflow refuses long keys and many characters. The user's code is left out too, since `recipe.yaml` has it."""
    is_valid_name = re.fullmatch(r"[\w.]{1,200}", key) is not None
    return is_valid_name and (key.endswith("sha256") or not holds_file_content(key))


def run_colour(view_id: str) -> str:
    """The colour of a run's curves. Hues step by the golden angle, which keeps neighbouring jobs apart."""
    number = int(view_id) if view_id.lstrip("-").isdecimal() else 0
    hue = number * _GOLDEN_ANGLE % 1
    wanted = _LUMINANCES[number % len(_LUMINANCES)]
    shades = [colorsys.hls_to_rgb(hue, percent / 100, 0.75) for percent in range(100)]
    red, green, blue = min(shades, key=lambda shade: abs(_luminance(shade) - wanted))
    return f"#{round(255 * red):02x}{round(255 * green):02x}{round(255 * blue):02x}"


def _luminance(colour: tuple[float, float, float]) -> float:
    """How bright a colour looks, from 0 to 1. At equal lightness, yellow looks far brighter than blue."""
    red, green, blue = (float(channel**2.2) for channel in colour)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def _timestamp() -> int:
    """The time in milliseconds, as MLflow counts it."""
    return int(time.time() * 1000)
