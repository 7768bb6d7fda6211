# Trains recipes/paper_medium.yaml and its control, each at three learning rates. A trial takes 15 to 25 minutes.
sweep:
  sampler: grid
model: {width: 32, layers: 4, heads: 8, ff_width: 32}
training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: {values: [1e-3, 2e-3, 4e-3]}
  lr_schedule: single
  batch_size: 256
  sequences: 12800
  reuse_data: false
  clip: 1
  compile: always
curriculum:
  windows: 3
  start: 3
  total_iterations: 1440
  last_share: 0.93
  control: {values: [false, true]}
