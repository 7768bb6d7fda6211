"""What a model learns, and how it is scored.

A task (`base.Task`) draws examples at a difficulty λ, and defines the loss and the metrics. `build.build_task` returns
the one that a recipe describes:

- `sorting/` has the paper's task, with its metrics and its maps.
- `user_task` has the tasks from `task.factory`, whose code `code_loader` runs.
- `recorded` has the task from `task.data`.

`scoring.Evaluator` scores a model on any of them.
"""
