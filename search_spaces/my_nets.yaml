# An example of a sweep over your own model. my_nets.py, beside this file, builds the model.
# Cost: 14,400 steps, or a minute on two cores.
sweep:
  trials: 8
  sampler: auto

model:
  factory: my_nets.py:build   # sortsweep calls it as build(length, dim, **args).
  args:
    hidden: {values: [8, 32]}
    temperature: {min: 0.03, max: 1, log: true}

training:
  lr: {min: 5e-3, max: 3e-2, log: true}
  lr_coupling: 0.8
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  windows: 9
  curve: 2
  total_iterations: 180
