# A quick first training on a CPU. It has the paper's task, and a small model that is not the paper's architecture.
# Cost: 4.8e10 FLOPs, or about 25 s on one core.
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
