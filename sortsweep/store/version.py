"""The version of the training code, which is part of every window's key."""

TRAINING_VERSION = 1
"""Raise this when a change gives a window other numbers, so that windows stored by older code are not reused.

`tests/store/test_version.py` trains small seeded recipes and compares their losses and scores with those recorded
for this version. After such a change, it fails until the version is raised and the new numbers are recorded.
The test runs uncompiled on a CPU, so it cannot see a change that affects only a GPU or a compiled model.
"""

_STORED_NAMES = {1: "2c3f42df1610"}
"""Existing windows and studies know version 1 by this name, which is a hash of the code that wrote them."""


def code_version() -> str:
    """Return the training version as it is written into keys and studies."""
    return _STORED_NAMES.get(TRAINING_VERSION, str(TRAINING_VERSION))
