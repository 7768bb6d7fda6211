"""The built-in trainer: the loop for a task and a model. It needs neither Ray, Optuna nor MLflow.

`schema` has its keys, and `preset` what the core asks about them. From the outside in:

- `loop` is what the core calls. `curriculum` goes through the windows, and trains those that the store does not have.
- `window` trains one window, and has `scoring` score the model after it.
- `step` takes one optimiser step, on a batch from `data` and with an optimiser from `optimisers`.

A `task.Task` gives examples at the values of its dials, and defines the loss and the metrics. `user_task` wraps a
user's task that draws its examples, and `datasets` one that takes them from datasets. `model` builds the model.
"""
