# A model of 557 parameters that solves the paper's task almost perfectly. It is not the paper's architecture.
# This recipe won the search in benchmarks/spaces/fast.yaml. docs/results.md gives its accuracy.
# Cost: 5.2e10 FLOPs, or half a minute on one core.
model: {stem: contrast, channels: 2, head: rank, norm: pre, width: 8, layers: 1, heads: 1, ff_width: 16}

training:
  lr: 1e-2
  lr_coupling: 0.8
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  windows: 12
  curve: 2
  total_iterations: 900
