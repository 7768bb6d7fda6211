# The paper's Transformer on the paper's full task, but small, and trained with SOAP under one rate schedule.
# From benchmarks/spaces/paper_small.yaml; docs/results.md has its scores.
# Cost: 3.8e12 FLOPs; about 3 minutes on one core. Without a C++ compiler, twice as long.
model: {width: 32, layers: 4, heads: 8, ff_width: 32}

training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: 5e-3
  lr_schedule: single
  batch_size: 128
  sequences: 6400
  reuse_data: false
  clip: 1
  compile: always

curriculum:
  windows: 3
  start: 3
  total_iterations: 360   # of 50 steps each
  last_share: 0.8
