# Searches for the best trade-off between accuracy and FLOPs on the paper's task.
# The result is a Pareto front. To pick a trial from it, run `sortsweep best budget --max-flops 3e10`
# or `sortsweep best budget --min-accuracy 0.98`.
# Cost: about 1.6e12 FLOPs, or 5 minutes on two cores.
sweep:
  trials: 40
  sampler: auto
  objective: [accuracy, flops]

model:
  stem: contrast
  head: rank
  norm: pre
  width: {values: [8, 16, 32]}
  layers: 1
  heads: 2
  ff_width: {values: [16, 32]}

training:
  lr: {min: 5e-3, max: 4e-2, log: true}
  lr_coupling: {min: 0.6, max: 1, step: 0.1}
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  windows: {min: 5, max: 12}
  curve: {values: [1, 1.5, 2]}
  total_iterations: {min: 30, max: 600, log: true}   # An iteration is 10 steps.
