# The paper's task with no sort inside the model: attention has to work out each element's position.
# The winner of benchmarks/spaces/pointer.yaml, its rate rounded; docs/results.md has its scores.
# Cost: 6.1e11 FLOPs; two minutes on one core.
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
