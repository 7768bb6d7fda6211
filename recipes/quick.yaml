# A first training on a CPU: the paper's task, with a small model that is not the paper's.
# Cost: 4.8e10 FLOPs; about 25 s on one core.
model:
  stem: contrast
  head: rank
  norm: pre
  width: 16
  layers: 1
  heads: 2
  ff_width: 32

training:
  lr: 1e-2
  lr_coupling: 0.8
  batch_size: 128
  sequences: 1280
  reuse_data: false
  eps: 1e-8
  clip: 1

curriculum:
  windows: 9
  curve: 2
  total_iterations: 270
