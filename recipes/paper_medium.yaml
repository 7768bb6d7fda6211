# paper_small.yaml with eight times the data: four times the steps, at twice the batch size.
# docs/results.md gives its accuracy.
# Cost: 2.9e13 FLOPs, or 15 to 25 minutes on one core. Without a C++ compiler it takes twice as long.
model: {width: 32, layers: 4, heads: 8, ff_width: 32}

training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: 4e-3
  lr_schedule: single
  batch_size: 256
  sequences: 12800
  reuse_data: false
  clip: 1
  compile: always

curriculum:
  windows: 3
  start: 3
  total_iterations: 1440   # An iteration is 50 steps.
  last_share: 0.93
