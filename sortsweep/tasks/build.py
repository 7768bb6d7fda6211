"""Building the task that a recipe describes."""

from functools import lru_cache

import torch

from sortsweep.config import schema
from sortsweep.tasks.base import Task
from sortsweep.tasks.recorded import RecordedTask
from sortsweep.tasks.seeding import CPU
from sortsweep.tasks.sorting.task import PaperTask
from sortsweep.tasks.user_task import build_user_task


def build_task(config: schema.Task, device: torch.device = CPU) -> Task:
    """Return the task for a recipe's `task` section. Repeated calls share one instance.

    Only the paper's task draws its examples on `device`. A user's task and recorded data draw on the CPU, and the
    caller moves the examples.
    """
    if config.factory or config.data:
        device = CPU
    # The config is not hashable, so its JSON is the cache's key.
    return _build_cached(config.model_dump_json(), device)


# Building may read a large file or run a user's code. The two entries hold the tasks for training and for scoring.
@lru_cache(maxsize=2)
def _build_cached(config_json: str, device: torch.device) -> Task:
    config = schema.Task.model_validate_json(config_json)
    if config.factory:
        return build_user_task(config)
    if config.data:
        return RecordedTask(config)
    return PaperTask(config, device)
