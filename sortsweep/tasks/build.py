"""Building the task that a recipe describes."""

from functools import lru_cache

import torch
from torch import nn

from sortsweep.config import schema
from sortsweep.config.dials import has_datasets
from sortsweep.config.user_code import user_code_at
from sortsweep.tasks import installed_code
from sortsweep.tasks.base import Task
from sortsweep.tasks.code_loader import FactoryError
from sortsweep.tasks.datasets import DatasetTask, require_datasets
from sortsweep.tasks.lambda_task import LambdaTask
from sortsweep.tasks.recorded import RecordedTask
from sortsweep.tasks.seeding import CPU, derive_seed, seeded_globals
from sortsweep.tasks.sorting.rule import RuleSampler
from sortsweep.tasks.sorting.task import PaperTask
from sortsweep.tasks.user_task import DialTask, call_factory


def build_task(config: schema.Task, device: torch.device = CPU) -> Task:
    """Return the task for a recipe's `task` section. Repeated calls share one instance, until its code is edited.

    Only the paper's task draws its examples on `device`. A user's task and recorded data draw on the CPU, and the
    caller moves the examples.
    """
    if config.factory or config.data:
        device = CPU
    # The config is not hashable, so its JSON is the cache's key.
    return _build_cached(config.model_dump_json(), device, installed_code.edit_count())


# Building may read a large file or run a user's code. The two entries hold the tasks for training and for scoring.
@lru_cache(maxsize=2)
def _build_cached(config_json: str, device: torch.device, edit_count: int) -> Task:
    config = schema.Task.model_validate_json(config_json)
    if config.factory:
        return _build_user_task(config)
    if config.data:
        return RecordedTask(config)
    return PaperTask(config, device)


def _build_user_task(config: schema.Task) -> Task:
    """Call the function that `task.factory` names, and wrap its result as the kind of task that it is."""
    # `task.direction` seeds the call, so that random weights or a random split are the same on every worker.
    with seeded_globals(derive_seed("task", config.direction)):
        definition = call_factory(user_code_at(config, "task.factory"), config, config.args)

    if has_datasets(config):
        require_datasets(config, definition)
        return DatasetTask(config, definition)
    if hasattr(definition, "draw"):
        return DialTask(config, definition) if config.dials else LambdaTask(config, definition)

    subject = f"task.factory: {config.factory} returned {type(definition).__name__}"
    if hasattr(definition, "train") and hasattr(definition, "validation"):
        raise FactoryError(f"{subject}, which has datasets. Set task.dials to {{share: {{easy: 0.2, target: 1}}}}")
    if config.dials:
        raise FactoryError(f"{subject}, which has neither a method `draw` nor the datasets train, validation and test")
    if not callable(definition):
        raise FactoryError(f"{subject}, which is neither a function of vectors nor has a method `draw`")
    rule = definition.double().eval() if isinstance(definition, nn.Module) else definition
    return PaperTask(config, CPU, sampler=RuleSampler(config, rule))
