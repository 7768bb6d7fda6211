# The search that produced recipes/float64.yaml.
sweep:
  trials: 6
  start_from:
    - {training.lr: 1e-2, training.lr_coupling: 0.95, curriculum.curve: 1.25}
task: {dtype: float64, sigma_min: 1e-8}
model: {stem: contrast, head: rank, norm: pre, width: 8, layers: 1, heads: 1, ff_width: 16}
training:
  lr: {min: 5e-3, max: 3e-2, log: true}
  lr_coupling: {min: 0.85, max: 1, step: 0.05}
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1
curriculum:
  windows: 20
  curve: {values: [1.25, 1.5, 2]}
  total_iterations: 1200
