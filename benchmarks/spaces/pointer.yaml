# The search that produced recipes/pointer.yaml.
sweep:
  trials: 7
  start_from:
    - {model.channels: 2, model.width: 16, model.layers: 2, model.heads: 2, training.lr: 1e-2}
    - {model.channels: 2, model.width: 32, model.layers: 2, model.heads: 4, training.lr: 1e-2}
model:
  stem: contrast
  head: pointer
  norm: pre
  channels: {values: [1, 2, 4]}
  width: {values: [16, 32]}
  layers: {min: 2, max: 3}
  heads: {values: [2, 4]}
  ff_width: 32
training:
  lr: {min: 4e-3, max: 1.5e-2, log: true}
  lr_coupling: {min: 0.6, max: 0.8, step: 0.05}
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1
curriculum:
  windows: 9
  start: {values: [3, 1]}
  curve: {values: [1, 1.5, 2]}
  total_iterations: 1200
