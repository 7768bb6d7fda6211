# A grid over the lambdas of three windows, with three choices for each. Trials whose schedules start with
# the same windows share them, so the 27 trials train 67 windows rather than 135.
# Cost: 9.4e11 FLOPs, or about 100 s on two cores.
sweep:
  sampler: grid

model:
  stem: contrast
  head: rank
  norm: pre
  width: 32
  layers: 1
  heads: 2
  ff_width: 32

training:
  lr: 1e-2
  lr_coupling: 0.7
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  lambdas:
    - 1
    - {values: [0.3, 0.1, 0.03]}
    - {values: [0.02, 0.01, 3e-3]}
    - {values: [2e-3, 1e-3, 3e-4]}
    - 1e-4
  iterations: 30   # Each window is 300 steps.
