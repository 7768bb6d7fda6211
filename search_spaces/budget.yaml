# How little compute is enough? Accuracy against FLOPs, on the paper's task.
# Pick from the front with `sortsweep best budget --max-flops 3e10` or `--min-accuracy 0.98`.
# Cost: about 1.6e12 FLOPs; 5 minutes on two cores.
sweep:
  trials: 40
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
  total_iterations: {min: 30, max: 600, log: true}   # of 10 steps each
