"""The paper's task, as a preset of the built-in trainer: sorting vectors by a hidden rule, as the dial λ falls.

- `schema` has its keys, `checks` the rules between them, and `preset` what the core asks about it.
- `task`, `rule` and `recorded` give the sequences, `data` draws them fast, and `metrics` and `maps` score a model.
- `networks/` has the built-in models, and `cost` their FLOPs.
- `experiments` and `findings` are the paper's experiments, for `reproduce`. `checkup` has the checks of `doctor`.
"""
