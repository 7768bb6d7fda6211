"""`sweep.ranges: auto`: ranges over the schedule and the learning rate, for the keys that a file leaves out.

The ranges are written into the file's tree before it is read, so they are then like any that a user wrote.
"""

import math
from dataclasses import replace
from typing import Any

from sortsweep.config import dotted_keys, ranges
from sortsweep.config.dials import Dial
from sortsweep.config.fields import to_integer, to_number
from sortsweep.config.key_rules import keys_of
from sortsweep.config.schema import Curriculum, Task, recipe_class, section_class
from sortsweep.config.yaml_io import Document
from sortsweep.results import Tree

KEY = "sweep.ranges"
WARMUP = "training.warmup_steps"
_MOST_WARMUP_STEPS = 30
RANGES: dict[str, Tree] = {
    # One range serves all built-in optimisers, because the updates of SOAP and Muon have the size of Adam's.
    "training.lr": {"min": 1e-4, "max": 3e-2, "log": True},
    "curriculum.windows": {"min": 2, "max": 6},
    "curriculum.last_share": {"min": 0.2, "max": 0.8},
    "curriculum.curve": {"min": 0.5, "max": 2.0, "log": True},
}
HARDEST_START = 0.5
"""A dial starts between its easy end and this part of the way to its target, on the dial's own scale."""


def expand(document: Document) -> bool:
    """Replace `sweep.ranges: auto` with the ranges that it stands for. Return whether the document had that line."""
    data = document.data
    if not dotted_keys.has(data, KEY) or str(dotted_keys.get(data, KEY)).strip().lower() != "auto":
        return False
    if not all(isinstance(data.get(name) or {}, dict) for name in ("task", "training", "curriculum")):
        return False  # Reading the file reports the section.

    # A mapping may also stand elsewhere in the file, through a YAML anchor, so the sections are copied.
    for name in ("sweep", "training", "curriculum"):
        data[name] = dotted_keys.to_plain_data(data.get(name) or {})
    del data["sweep"]["ranges"]
    additions = {key: value for key, value in _additions(data).items() if not dotted_keys.has(data, key)}
    data["sweep"].setdefault("widen", [key for key, value in additions.items() if ranges.looks_like_range(value)])
    for key, value in additions.items():
        dotted_keys.put(data, key, dotted_keys.to_plain_data(value))
        if KEY in document.lines:
            document.lines[key] = document.lines[KEY]
    return True


def _additions(data: Tree) -> Tree:
    """Return the values by dotted key that would have an effect beside what the file sets."""
    curriculum = {name: value for name, value in data["curriculum"].items() if value is not None}
    spelling: type[Curriculum] = section_class(recipe_class(data), "curriculum")
    [dials_key], _ = spelling.spellings()["difficulty"]
    lists_dials = dials_key in curriculum
    lists_lengths = spelling.lengths_key in curriculum
    has_total = any(str(name).startswith("total_") for name in curriculum)
    most_windows = _most_windows(curriculum, curriculum.get(dials_key))

    applies = {
        # A user's loop keeps its own rate, unless the file gives one.
        "training.lr": "lrs" not in curriculum and keys_of(recipe_class(data))["training.lr"].default is not None,
        # A list fixes the number of windows. With one length for each, more windows would win by their budget.
        "curriculum.windows": not (lists_dials or lists_lengths or "lrs" in curriculum),
        "curriculum.last_share": not lists_lengths and most_windows > 1,
        "curriculum.curve": not lists_dials and most_windows > 2,
    }
    additions: Tree = {"sweep.sampler": "auto"}
    additions |= {key: range_ for key, range_ in RANGES.items() if applies[key]}
    if not lists_dials and most_windows > 1:
        additions |= _start_ranges(data)

    if (applies["training.lr"] or "lrs" in curriculum) and data["training"].get("warmup") is None:
        # A warm-up that is a share of the first window would change with every schedule.
        total = _number_or(curriculum.get("total_steps"), math.inf)
        additions[WARMUP] = round(min(max(total / 20, 1), _MOST_WARMUP_STEPS))

    if applies["curriculum.windows"] and spelling.auto_total and not (has_total or "windows" in curriculum):
        # The default total grows with the number of windows, but all trials must have the same.
        additions[f"curriculum.{spelling.total_key}"] = spelling.auto_total
    return additions


def _most_windows(curriculum: Tree, dials: Any) -> float:
    """Return the number of windows if the file fixes it, and infinity otherwise."""
    columns = dials.values() if isinstance(dials, dict) and not ranges.looks_like_range(dials) else []
    for listed in (dials, *columns):
        if isinstance(listed, list):
            return len(listed)
    try:
        return to_integer(curriculum.get("windows"))
    except ValueError:
        return math.inf


def _start_ranges(data: Tree) -> Tree:
    written_task = data.get("task") or {}
    task_class: type[Task] = section_class(recipe_class(data), "task")
    try:
        task = task_class(**{name: written_task[name] for name in written_task.keys() & task_class.dial_keys})
    except ValueError:
        return {}  # Reading the file reports the key.
    written_start = data["curriculum"].get("start")
    if written_start is not None and not ranges.is_mapping_by_dial(written_start, task.dials):
        return {}

    starts = {}
    for key, dial in task.start_ranges().items():
        end = _number_or(data["curriculum"].get("end"), dial.target)
        starts[key] = _start_range(replace(dial, target=end))
    return {key: range_ for key, range_ in starts.items() if range_}


def _start_range(dial: Dial) -> Tree | None:
    """Return the range of a dial's first value, or None if there is nothing to choose from."""
    if dial.log and min(dial.easy, dial.target) <= 0:
        return None  # Reading the file reports the dial.
    hardest = dial.between(dial.easy, dial.target, HARDEST_START)
    if dial.values:
        low, high = sorted((dial.easy, hardest))
        choices = [value for value in dial.values if low <= value <= high and value != dial.target]
        return {"values": choices} if len(choices) > 1 else None
    rounded = float(f"{hardest:.3g}")
    if not dial.whole and abs(rounded - hardest) < abs(dial.target - dial.easy) / 100:
        hardest = rounded
    if hardest in (dial.easy, dial.target):
        return None
    range_: Tree = {"min": min(dial.easy, hardest), "max": max(dial.easy, hardest)}
    return range_ | {"log": True} if dial.log else range_


def _number_or(value: Any, default: float) -> float:
    try:
        return to_number(value)
    except ValueError:
        return default
