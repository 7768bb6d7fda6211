"""Training a recipe on one device. This package needs neither Ray, Optuna nor MLflow.

From the outside in:

- `curriculum` goes through a recipe's windows, and trains those that the store does not have.
- `window` trains one window and scores the model after it.
- `step` takes one optimiser step, on a batch from `data` and with an optimiser from `optimisers`.
- `cuda_graph` replays a step as a CUDA graph.

`runtime` chooses the device and its settings, and `checkup` tests whether training can be trusted on it.
"""
