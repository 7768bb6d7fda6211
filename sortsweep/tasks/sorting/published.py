"""What the paper's authors measured."""

from sortsweep.config.schema import Task

PUBLISHED = {
    "transformer": (0.994, 0.994, 0.991, 0.984, 0.965, 0.955, 0.903, 0.850, 0.792, 0.728),
    "cnn": (0.957, 0.951, 0.935, 0.926, 0.898, 0.844, 0.776, 0.733, 0.662, 0.606),
}
"""Accuracies without a curriculum (their figure 2), at ten log-spaced lambdas from 1 to 1e-4."""
PUBLISHED_FLOPS = 5.4e15
"""Of one of those Transformers, by our count."""


def is_papers_task(task: Task) -> bool:
    """One hidden direction is as good as another."""
    return task == Task(direction=task.direction)
