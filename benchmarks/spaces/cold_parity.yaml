# Parity for benchmarks.search, with wide ranges and no start point.
sweep: {trials: 16, objective: accuracy}
task: {factory: ../../search_spaces/parity.py:Parity, args: {bits: 6}, length: 40, dim: 1, sigma_min: 0.01, sigma_max: 1}
model: {factory: ../../search_spaces/parity.py:network, args: {width: 64}}
training:
  lr: {min: 1e-4, max: 1e-1, log: true}
  lr_schedule: single
  keep_optimizer: true
  batch_size: 128
  sequences: 1280
  reuse_data: false
curriculum:
  windows: {min: 2, max: 6}
  start: {min: 0.1, max: 1, log: true}
  curve: {min: 0.5, max: 2, log: true}
  last_share: {min: 0.1, max: 0.9}
  total_iterations: 120
evaluation: {validation: 1000, test: 2000, per_pixel: 1}
