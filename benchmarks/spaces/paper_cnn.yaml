# A search for a small version of the paper's CNN, at the budget of recipes/paper_medium.yaml.
# A trial takes about 20 minutes on one core. The first five are the start points, and `--trials` searches on from them.
sweep:
  trials: 5
  sampler: auto
  start_from:
    - {model.width: 64, model.layers: 2, training.lr: 2e-3, curriculum.windows: 4, curriculum.last_share: 0.4}
    - {model.width: 64, model.layers: 2, training.lr: 6e-3, curriculum.windows: 4, curriculum.last_share: 0.4}
    - {model.width: 128, model.layers: 1, training.lr: 4e-3, curriculum.windows: 4, curriculum.last_share: 0.4}
    - {model.width: 64, model.layers: 4, training.lr: 4e-3, curriculum.windows: 4, curriculum.last_share: 0.4}
    - {model.width: 48, model.layers: 8, training.lr: 4e-3, curriculum.windows: 4, curriculum.last_share: 0.4}
model:
  body: cnn
  width: {values: [48, 64, 96, 128]}
  layers: {min: 1, max: 10}
training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: {min: 1e-3, max: 1e-2, log: true}
  lr_schedule: hold
  batch_size: 128
  sequences: 6400
  reuse_data: false
  clip: 1
curriculum:
  windows: {min: 3, max: 6}
  start: 3
  total_flops: 2.9e13
  last_share: {values: [0.2, 0.4, 0.6]}
