"""Building the sorting task that a recipe describes: the paper's, one with a user's score rule, or recorded data."""

import torch
from torch import nn

from sortsweep import upgrade
from sortsweep.sorting.recorded import RecordedTask
from sortsweep.sorting.rule import RuleSampler
from sortsweep.sorting.schema import SortingTaskSection
from sortsweep.sorting.task import PaperTask
from sortsweep.trainer.build import build_task, task_definition
from sortsweep.trainer.task import Task
from sortsweep.usercode.loader import FactoryError
from sortsweep.utils.seeding import CPU


def build_sorting_task(config: SortingTaskSection, device: torch.device) -> Task:
    if config.data:
        return RecordedTask(config) if device == CPU else build_task(config)
    if not config.factory:
        return PaperTask(config, device)

    rule = task_definition(config)
    subject = f"task.factory: {config.factory} returned {type(rule).__name__}"
    if hasattr(rule, "draw"):
        raise FactoryError(f"{subject}, which {upgrade.LAMBDA_TASK_IS_GONE}")
    if hasattr(rule, "train") and hasattr(rule, "validation"):
        raise FactoryError(f"{subject}, which has datasets. Set task.dials to {{share: {{easy: 0.2, target: 1}}}}")
    if not callable(rule):
        raise FactoryError(f"{subject}, which is not a function of vectors. For a task of your own, add task.dials")
    if isinstance(rule, nn.Module):
        rule = rule.double().eval()
    return PaperTask(config, CPU, sampler=RuleSampler(config, rule))
