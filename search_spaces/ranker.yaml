# Searches the lambda schedule, learning rate, budget and size of a small ranking model, on the paper's full task.
# The model has a sort built in, which the paper rules out. lambda.yaml has the paper's architecture.
# Cost: about 3e12 FLOPs, or 4 to 6 minutes on two cores.
sweep:
  trials: 24
  sampler: auto
  pruning: hopeless   # Stop trials that are far behind. `none` trains every trial to its end.
  start_from:
    # The first trial has nine windows of 300 steps, with lambdas evenly spaced on a log axis from 1 to 1e-4.
    - curriculum.windows: 9
      curriculum.start: 1
      curriculum.curve: 1
      curriculum.tilt: 1
      curriculum.total_iterations: 270
      training.lr: 1e-2
      training.lr_coupling: 0.7
      model.width: 32
      model.layers: 1

model:
  stem: contrast
  body: transformer
  head: rank
  norm: pre
  width: {values: [16, 32]}
  layers: {min: 1, max: 2}
  heads: 2
  ff_width: 32

training:
  lr: {min: 2e-3, max: 5e-2, log: true}
  lr_coupling: {min: 0.3, max: 1, step: 0.05}   # A window's peak learning rate is lr * lambda ** lr_coupling.
  batch_size: 128
  sequences: 1280                               # This makes an iteration 10 steps.
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  windows: {min: 3, max: 14}
  start: {values: [3, 1, 0.3, 0.1]}             # The first lambda. The last is the target's, 1e-4.
  curve: {min: 0.5, max: 2.5, step: 0.25}       # Above 1, more of the windows are easy ones.
  total_iterations: {min: 180, max: 450, step: 90}
  tilt: {values: [0.5, 1, 2]}                   # The last window's iterations divided by the first's.
