"""Building the task that a recipe describes."""

from functools import lru_cache
from typing import Any

import torch

from sortsweep.config.dials import SHARE
from sortsweep.config.user_code import user_code_at
from sortsweep.trainer.datasets import DATASETS, DatasetTask, require_datasets
from sortsweep.trainer.schema import TaskSection
from sortsweep.trainer.task import Task
from sortsweep.trainer.user_task import DialTask, call_factory
from sortsweep.usercode import installed
from sortsweep.usercode.loader import FactoryError
from sortsweep.utils.seeding import CPU, derive_seed, seeded_globals


def build_task(config: TaskSection, device: torch.device = CPU) -> Task:
    """Return the task for a recipe's `task` section. Repeated calls share one instance, until its code is edited.

    Only a built-in task may draw its examples on `device`. Any other draws on the CPU, and the caller moves them.
    """
    # The config is not hashable, so its JSON is the cache's key.
    return _build_cached(
        type(config), config.model_dump_json(), CPU if config.factory else device, installed.edit_count()
    )


# Building may read a large file or run a user's code. The two entries hold the tasks for training and for scoring.
@lru_cache(maxsize=2)
def _build_cached(kind: type[TaskSection], config_json: str, device: torch.device, edit_count: int) -> Task:
    return kind.model_validate_json(config_json).build(device)


def forget_tasks() -> None:
    """Have `build_task` build anew, so that no state of a user's task passes from one training to the next."""
    _build_cached.cache_clear()


def task_definition(config: TaskSection) -> Any:
    """Return what the function that `task.factory` names returns."""
    with seeded_globals(derive_seed("task", config.factory_seed)):
        return call_factory(user_code_at(config, "task.factory"), config, config.args)


def build_user_task(config: TaskSection) -> Task:
    """Wrap the result of `task.factory` as the kind of task that it is."""
    definition = task_definition(config)
    if SHARE in config.dials:
        require_datasets(config, definition)
        return DatasetTask(config, definition)
    if hasattr(definition, "draw"):
        return DialTask(config, definition)
    if all(hasattr(definition, name) for name in DATASETS):
        return DatasetTask(config, definition)
    subject = f"task.factory: {config.factory} returned {type(definition).__name__}"
    raise FactoryError(f"{subject}, which has neither a method `draw` nor the datasets train, validation and test")
