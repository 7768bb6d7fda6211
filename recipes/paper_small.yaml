# A small version of the paper's Transformer, on the paper's full task. It is trained with SOAP, under one
# learning rate schedule that spans all windows.
# The settings come from the search in benchmarks/spaces/paper_small.yaml. docs/results.md gives its accuracy.
# Cost: 3.8e12 FLOPs, or about 3 minutes on one core. Without a C++ compiler it takes twice as long.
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
  total_iterations: 360   # An iteration is 50 steps.
  last_share: 0.8
