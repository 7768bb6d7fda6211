# Trains down to a target that is 10,000 times finer than the paper's, which only float64 can resolve.
# This recipe won the search in benchmarks/spaces/float64.yaml, and its learning rate was then rounded.
# docs/results.md gives its accuracy.
# Cost: 7.3e10 FLOPs, or under a minute on one core.
task: {dtype: float64, sigma_min: 1e-8}

model: {stem: contrast, head: rank, norm: pre, width: 8, layers: 1, heads: 1, ff_width: 16}

training:
  lr: 6e-3
  lr_coupling: 1
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  windows: 20
  curve: 1.5
  total_iterations: 1200
