# paper_medium.yaml with three times the data: twice the steps, at one and a half times the batch size.
# docs/results.md gives its accuracy.
# Cost: 8.5e13 FLOPs, or just under an hour on one core. Without a C++ compiler it takes twice as long.
model: {width: 32, layers: 4, heads: 8, ff_width: 32}

training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: 2.5e-3
  lr_schedule: single
  batch_size: 384
  sequences: 19200
  reuse_data: false
  clip: 1
  compile: always

curriculum:
  windows: 3
  start: 3
  total_iterations: 2800   # An iteration is 50 steps.
  last_share: 0.93
