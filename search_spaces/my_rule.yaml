# An example of your own score rule. my_rule.py sorts vectors by their length, which no linear projection can do.
# docs/your-own-task.md explains the rule.
# Cost: about 1e11 FLOPs, or 1 to 2 minutes on two cores.
sweep: {trials: 8, sampler: auto}
task: {factory: my_rule.py:build, length: 5, dim: 3, mu: [-2, 2], sigma_min: 1e-3, sigma_max: 2}
model: {width: 16, layers: 1, heads: 2, head: rank}
training:
  optimizer: soap
  keep_optimizer: true
  lr: {min: 2e-3, max: 2e-2, log: true}
  lr_schedule: single
  batch_size: 128
  sequences: 6400
  reuse_data: false
  clip: 1
curriculum:
  windows: {min: 2, max: 6}
  start: {values: [1, 0.1]}
  total_iterations: 24
