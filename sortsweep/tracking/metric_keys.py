"""The keys under which MLflow gets a task's dials and metrics. This module does not import MLflow.

Users name both, so a name may be one that MLflow refuses, or one that sortsweep's own rows have. Different things
always get different keys, and an ordinary name is its own key.
"""

import posixpath
import re
from collections.abc import Collection, Iterable

from sortsweep.utils.files import digest

RATE = "window/lr"
SECONDS = "cost/seconds"
"""Every window of every training has one row under this key."""
STEPS = "cost/steps"
FLOPS = "cost/flops"
SEEDS = "score/seeds"

_MAX_NAME_LENGTH = 200
_LOG_PREFIX = "log10_"
_METRIC_SUFFIX = ".metric"


def metric_key(group: str, name: str, taken: Collection[str] = ()) -> str:
    """Return the key of a metric in a group such as `target` or `test`. It is never one of the `taken` keys."""
    key = f"{group}/{_acceptable(name)}"
    # A name that has the suffix already gets it again, or `lr` and `lr.metric` would share a key.
    if key in taken or key.endswith(_METRIC_SUFFIX):
        return key + _METRIC_SUFFIX
    return key


def score_key(name: str) -> str:
    """Return the key of a complete trial's mean of a metric."""
    return metric_key("score", name, taken=[SEEDS])


def window_score_key(name: str, dial_names: Iterable[str]) -> str:
    """Return the key of a metric on the window's own data, which shares its group with the dials and the rate."""
    taken = [RATE]
    for dial_name in dial_names:
        taken += [dial_key(dial_name), log_dial_key(dial_name)]
    return metric_key("window", name, taken)


def dial_key(name: str) -> str:
    """Return the key of a dial's value. A dial's name is an identifier, so no other dial has the suffix `.dial`."""
    key = f"window/{_acceptable(name)}"
    if key == RATE or name.startswith(_LOG_PREFIX):
        return f"{key}.dial"
    return key


def log_dial_key(name: str) -> str:
    """Return the key of the logarithm of a dial's value."""
    return f"window/{_LOG_PREFIX}{_acceptable(name)}"


def _acceptable(name: str) -> str:
    """Return a name that MLflow takes. A name that has to change gets a hash, which keeps it apart from all others."""
    has_valid_characters = re.fullmatch(r"[/\w.\- :]+", name) is not None
    # MLflow reads a key as a path, and refuses one that could be written more simply, such as `a//b` or `a/../b`.
    path = f"group/{name}"
    if has_valid_characters and posixpath.normpath(path) == path and len(name) <= _MAX_NAME_LENGTH:
        return name
    readable = re.sub(r"[^\w\-]", "_", name)[:_MAX_NAME_LENGTH]
    return f"{readable}-{digest(name)[:6]}"
