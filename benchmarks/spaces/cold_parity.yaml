# Parity for benchmarks.search, with wide ranges and no start point.
sweep: {trials: 16, objective: accuracy}
task:
  factory: ../../search_spaces/parity.py:Parity
  args: {length: 40, bits: 6}
  dials: {bias: {easy: 1.0, target: 0.01, log: true}}
model: {factory: ../../search_spaces/parity.py:network, args: {length: 40, width: 64}}
training: {lr: {min: 1e-4, max: 1e-1, log: true}, batch_size: 128}
curriculum:
  windows: {min: 2, max: 6}
  start: {min: 0.1, max: 1, log: true}
  curve: {min: 0.5, max: 2, log: true}
  last_share: {min: 0.1, max: 0.9}
  total_steps: 1200
evaluation: {validation: 1000, test: 2000, per_pixel: 1}
