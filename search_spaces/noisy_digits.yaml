# Your own datasets: classify digits when 40% of the training labels are random. docs/results.md has its verdict.
# Cost: about 1.3e11 FLOPs, or under a minute on two cores.
sweep: {trials: 12, sampler: auto, objective: accuracy}
task:
  factory: noisy_digits.py:NoisyDigits
  args: {noise: 0.4}
  dials: {share: {easy: 0.2, target: 1}}   # The share of the training set that is open, easiest examples first.
model: {factory: noisy_digits.py:network, args: {width: 256}}
training: {lr: {min: 1e-3, max: 3e-2, log: true}}
curriculum:
  windows: {min: 2, max: 5}
  start: {min: 0.2, max: 0.8, step: 0.1}
  last_share: {min: 0.1, max: 0.5, step: 0.1}
  total_steps: 1500
