# A search for a small version of the paper's CNN. Its trials have as many steps as those of paper_short.yaml.
sweep:
  trials: 7
  start_from:
    - {model.width: 32, model.layers: 2, training.lr: 4e-3, training.lr_schedule: single, curriculum.windows: 3,
       curriculum.last_share: 0.6}
model:
  body: cnn
  width: {values: [32, 64]}
  layers: {values: [1, 2]}
training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: {min: 1.5e-3, max: 8e-3, log: true}
  lr_schedule: {values: [single, hold]}
  batch_size: 128
  sequences: 6400
  reuse_data: false
  clip: 1
curriculum:
  windows: {min: 3, max: 6}
  start: 3
  total_iterations: 80
  last_share: {values: [0.4, 0.6, 0.8]}
