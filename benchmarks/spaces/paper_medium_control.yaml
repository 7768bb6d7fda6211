# The fair control of recipes/paper_medium.yaml, on the first seed and direction of those that it is scored on.
sweep:
  sampler: grid
  start_from: [{training.lr: 3e-3}]
seed: 1
task: {direction: 1}
model: {width: 32, layers: 4, heads: 8, ff_width: 32}
training:
  optimizer: soap
  betas: [0.9, 0.9]
  lr: {values: [2e-3, 3e-3]}
  batch_size: 256
  sequences: 12800
  reuse_data: false
  clip: 1
  compile: always
curriculum:
  windows: 1
  iterations: 1440
