# Searches the model's body, width and depth, trading accuracy against the number of parameters.
# Every trial has the same schedule and the same number of steps.
# Cost: about 4e12 FLOPs, or 8 minutes on two cores.
sweep:
  trials: 20
  sampler: auto
  objective: [accuracy, parameters]

model:
  stem: contrast
  body: {values: [transformer, cnn]}
  head: rank
  norm: pre
  width: {values: [8, 16, 32, 48]}
  layers: {min: 1, max: 3}   # For the CNN, a layer is a cycle of five blocks.
  heads: 2
  ff_width: 32

training:
  lr: {min: 3e-3, max: 3e-2, log: true}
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
