"""What is learnt: the paper's task, a user's, or recorded data; and scoring a model on it."""

from functools import lru_cache

import torch

from sortsweep.config import schema
from sortsweep.tasks.base import Task
from sortsweep.tasks.recorded import RecordedTask
from sortsweep.tasks.seeding import CPU
from sortsweep.tasks.sorting.task import PaperTask
from sortsweep.tasks.user_task import build_user_task


def build_task(config: schema.Task, device: torch.device = CPU) -> Task:
    """Only the paper's draws on `device`; the others' examples are moved there."""
    return _build(config.model_dump_json(), CPU if config.factory or config.data else device)


@lru_cache(maxsize=2)
def _build(config_json: str, device: torch.device) -> Task:
    config = schema.Task.model_validate_json(config_json)
    return (
        build_user_task(config)
        if config.factory
        else RecordedTask(config)
        if config.data
        else PaperTask(config, device)
    )
