# Solves the paper's task with no sort built into the model. Attention has to work out each element's position.
# This recipe won the search in benchmarks/spaces/pointer.yaml, and its learning rate was then rounded.
# docs/results.md gives its accuracy.
# Cost: 6.1e11 FLOPs, or two minutes on one core.
model: {stem: contrast, channels: 1, head: pointer, norm: pre, width: 16, layers: 3, heads: 4, ff_width: 32}

training:
  lr: 5e-3
  lr_coupling: 0.65
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  windows: 9
  start: 3
  curve: 2
  total_iterations: 1200
