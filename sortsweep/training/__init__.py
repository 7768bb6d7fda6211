"""Training a recipe on one device. This package needs neither Ray, Optuna nor MLflow.

From the outside in:

- `curriculum` goes through a recipe's windows, and trains those that the store does not have.
- `window` trains one window and scores the model after it.
- `step` takes one optimiser step, on a batch from `data` and with an optimiser from `optimisers`.
- `compiling` compiles a step, and `cuda_graph` replays one as a CUDA graph.

`runtime` chooses the device and its settings, `checkup` tests whether training can be trusted on it, and `timing`
measures a step.
"""
