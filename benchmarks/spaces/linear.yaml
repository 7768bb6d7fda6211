# A baseline for recipes/fast.yaml: a linear scorer.
# It gets as many trials as the search behind that recipe, and each trial takes about as many seconds.
sweep:
  trials: 10
model:
  factory: peers.py:linear
training:
  lr: {min: 5e-3, max: 3e-2, log: true}
  lr_coupling: {min: 0.7, max: 1, step: 0.05}
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1
curriculum:
  windows: 12
  curve: {values: [1, 1.5, 2]}
  total_iterations: 2700
