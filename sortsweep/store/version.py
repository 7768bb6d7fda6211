"""The version of the training code, which is part of every window's key."""

TRAINING_VERSION = 1
"""Raise this when a change gives a window other numbers, so that windows stored by older code are not reused.

`tests/store/test_version.py` trains small seeded recipes and compares their losses with those recorded for this
version. It fails until the version is raised and the new losses are recorded.
"""

_NAMES = {1: "2c3f42df1610"}
"""Stored windows and studies know version 1 by this name."""


def code_version() -> str:
    """The training version as it is written into keys and studies."""
    return _NAMES.get(TRAINING_VERSION, str(TRAINING_VERSION))
