"""The results that the paper's authors published, for comparison with sortsweep's. This module imports no torch."""

from sortsweep.sorting.schema import SortingTaskSection

PUBLISHED_ACCURACIES = {
    "transformer": (0.994, 0.994, 0.991, 0.984, 0.965, 0.955, 0.903, 0.850, 0.792, 0.728),
    "cnn": (0.957, 0.951, 0.935, 0.926, 0.898, 0.844, 0.776, 0.733, 0.662, 0.606),
}
"""The accuracies without a curriculum (the paper's figure 2), at ten log-spaced values of λ from 1 to 1e-4."""
PUBLISHED_FLOPS = 5.4e15
"""The cost of training one of those Transformers, as sortsweep counts FLOPs."""


def is_papers_task(task: SortingTaskSection) -> bool:
    """Return whether the task has the paper's settings. Its hidden direction may differ, since all are equally hard."""
    return task == SortingTaskSection(direction=task.direction)
