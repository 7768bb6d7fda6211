# The search that produced recipes/fast.yaml.
sweep:
  trials: 10
  start_from:
    - {model.channels: 2, model.width: 8, training.lr: 1e-2, training.lr_coupling: 0.8, curriculum.curve: 2}
model:
  stem: contrast
  head: rank
  norm: pre
  channels: {values: [2, 4]}
  width: {values: [8, 16]}
  layers: 1
  heads: 1
  ff_width: 16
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
  total_iterations: 900
