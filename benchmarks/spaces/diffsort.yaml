# A baseline for recipes/fast.yaml: an MLP scorer that is trained through a differentiable sorting network.
# It gets as many trials as the search behind that recipe, and each trial takes about as many seconds and FLOPs.
sweep:
  trials: 10
model:
  factory: peers.py:DiffSort
  args:
    hidden: {values: [8, 32]}
    steepness: {min: 3, max: 100, log: true}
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
  total_iterations: 240
