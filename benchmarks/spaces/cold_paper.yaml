# The paper's task and architecture for benchmarks.search, with wide ranges and no start point.
# The model has half of the layers of lambda.yaml's, and sees a fifth of its data, so that a trial takes seconds.
sweep: {trials: 16}
model: {width: 32, layers: 2, heads: 8, ff_width: 32}
training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: {min: 1e-4, max: 1e-1, log: true}
  lr_schedule: hold
  batch_size: 64
  sequences: 1280
  reuse_data: false
  clip: 1
  compile: always
curriculum:
  windows: {min: 2, max: 6}
  start: {min: 0.03, max: 5, log: true}
  curve: {min: 0.5, max: 2, log: true}
  last_share: {min: 0.1, max: 0.9}
  total_iterations: 80
evaluation: {validation: 1000, test: 2000, per_pixel: 1}
