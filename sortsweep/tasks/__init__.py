"""What a model learns, and how it is scored.

A task (`base.Task`) gives examples at the values of its dials, and defines the loss and the metrics.
`build.build_task` returns the one that a recipe describes:

- `user_task` has a user's task that draws its examples, and `datasets` one that takes them from datasets.
- `lambda_task` adapts a user's `draw(lam, count, generator)`.
- `sorting/` has the paper's task, with its metrics and its maps. `recorded` sorts the sequences of `task.data`.

`code_loader` runs a user's code. `batches` handles inputs, targets and outputs of any structure.

`scoring.Evaluator` scores a model on any task. It runs the model through `prediction`, and averages with `set_scores`.
"""
