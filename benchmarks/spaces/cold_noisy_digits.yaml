# The noisy digits for benchmarks.search, with wide ranges and no start point.
sweep: {trials: 16, objective: accuracy}
task:
  factory: ../../search_spaces/noisy_digits.py:NoisyDigits
  args: {noise: 0.4}
  dials: {share: {easy: 0.2, target: 1}}
model: {factory: ../../search_spaces/noisy_digits.py:network, args: {width: 128}}
training: {lr: {min: 1e-4, max: 1e-1, log: true}}
curriculum:
  windows: {min: 2, max: 6}
  start: {min: 0.2, max: 0.6}
  curve: {min: 0.5, max: 2, log: true}
  last_share: {min: 0.1, max: 0.9}
  total_steps: 600
