# Short trials that search the optimiser's settings and the schedule of the paper's Transformer.
# Their results set the ranges of search_spaces/lambda.yaml, and of paper_small.yaml in this folder.
sweep:
  trials: 14
  start_from:
    - {training.lr: 7e-3, training.betas.0: 0.8, training.betas.1: 0.9, training.weight_decay: 0.03,
       training.lr_schedule: single, training.decay: linear, curriculum.windows: 6, curriculum.start: 3,
       curriculum.end: 1e-4, curriculum.curve: 1.5, curriculum.last_share: 0.5}
    - {training.lr: 7e-3, training.betas.0: 0.9, training.betas.1: 0.95, training.weight_decay: 0,
       training.lr_schedule: single, training.decay: cosine, curriculum.windows: 6, curriculum.start: 3,
       curriculum.end: 1e-4, curriculum.curve: 1.5, curriculum.last_share: 0.5}
model: {width: 32, layers: 4, heads: 8, ff_width: 32}
training:
  optimizer: soap
  keep_optimizer: true
  lr: {min: 3e-3, max: 1e-2, log: true}
  betas: [{values: [0.7, 0.8, 0.9, 0.95]}, {values: [0.9, 0.95, 0.99]}]
  weight_decay: {values: [0, 0.03]}
  lr_schedule: {values: [single, hold]}
  decay: {values: [cosine, linear]}
  batch_size: 128
  sequences: 6400
  reuse_data: false
  clip: 1
  compile: always
curriculum:
  windows: {min: 3, max: 7}
  start: {values: [1, 3, 5]}
  end: {values: [1e-4, 2e-5]}
  curve: {min: 1, max: 2.5, step: 0.5}
  total_iterations: 80
  last_share: {min: 0.4, max: 0.8, step: 0.1}
