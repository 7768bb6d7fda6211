# Which lambda schedule, rate and budget teach a small ranker the paper's full task?
# The model has a sort inside, which the paper rules out; lambda.yaml has the paper's architecture.
# Cost: about 3e12 FLOPs; 4 to 6 minutes on two cores.
sweep:
  trials: 24
  pruning: hopeless   # `none` trains every trial to its end
  start_from:
    # Nine log-spaced windows from 1 to 1e-4, of 300 steps each.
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
  lr_coupling: {min: 0.3, max: 1, step: 0.05}   # a window's peak rate is lr * lambda ** lr_coupling
  batch_size: 128
  sequences: 1280                               # so an iteration is 10 steps
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  windows: {min: 3, max: 14}
  start: {values: [3, 1, 0.3, 0.1]}             # the first lambda; the last is the target, 1e-4
  curve: {min: 0.5, max: 2.5, step: 0.25}       # above 1, linger in the easy windows
  total_iterations: {min: 180, max: 450, step: 90}
  tilt: {values: [0.5, 1, 2]}                   # the last window's iterations over the first's
