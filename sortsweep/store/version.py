"""The version of the training code, which is part of every window's key."""

from sortsweep.config.schema import Recipe

TRAINING_VERSION = 1
"""Raise this when a change gives a window other numbers, so that windows stored by older code are not reused.

`tests/released/test_scores.py` fails if the seeded scores of the paper's task change by more than rounding. It runs
uncompiled on a CPU, so it cannot see a change that affects only a GPU or a compiled model.
"""

USER_CODE_VERSION = 2
"""Raise this instead when a change gives other numbers only to recipes that name a user's task or model.

Windows of the paper's task with a built-in model are then still reused.
"""

_STORED_NAMES = {1: "2c3f42df1610"}
"""Existing windows and studies know version 1 by this name, which is a hash of the code that wrote them."""


def code_version(recipe: Recipe | None = None) -> str:
    """Return the version of the code that trains a recipe, as it is written into keys and studies."""
    training_version = _STORED_NAMES.get(TRAINING_VERSION, str(TRAINING_VERSION))
    if recipe is not None and names_user_code(recipe):
        return f"{training_version}.{USER_CODE_VERSION}"
    return training_version


def names_user_code(recipe: Recipe) -> bool:
    """Return whether `USER_CODE_VERSION` applies to the recipe."""
    return any(getattr(section, "factory", None) for _, section in recipe)
