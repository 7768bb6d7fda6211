# The search behind recipes/pointer.yaml.
sweep:
  trials: 4
  start_from:
    - {training.lr: 1e-2, training.lr_coupling: 0.65, curriculum.curve: 1.25, curriculum.tilt: 1}
model: {stem: contrast, head: pointer, norm: pre, width: 32, layers: 2, heads: 2, ff_width: 32}
training:
  lr: {min: 5e-3, max: 1.5e-2, log: true}
  lr_coupling: {min: 0.6, max: 0.75, step: 0.05}
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1
curriculum:
  windows: 9
  curve: {values: [1, 1.25, 1.5]}
  tilt: {values: [1, 2]}
  total_iterations: 1100
