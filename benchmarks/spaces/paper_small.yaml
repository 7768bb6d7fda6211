# The search that produced recipes/paper_small.yaml. Its ranges were narrowed by the results of paper_short.yaml.
sweep:
  trials: 10
  start_from:
    - {training: {lr: 6e-3, betas: [0.95, 0.95], weight_decay: 0, decay: cosine},
       curriculum: {windows: 9, end: 1e-4, last_share: 0.6}}
    - {training: {lr: 6e-3, betas: [0.9, 0.9], weight_decay: 0, decay: cosine},
       curriculum: {windows: 3, end: 1e-4, last_share: 0.8}}
    - {training: {lr: 6e-3, betas: [0.9, 0.9], weight_decay: 0, decay: cosine},
       curriculum: {windows: 3, end: 2e-5, last_share: 0.8}}
    - {training: {lr: 6e-3, betas: [0.9, 0.9], weight_decay: 0.03, decay: cosine},
       curriculum: {windows: 3, end: 1e-4, last_share: 0.8}}
model: {width: 32, layers: 4, heads: 8, ff_width: 32}
training:
  optimizer: soap
  keep_optimizer: true
  lr_schedule: single
  lr: {min: 3e-3, max: 9e-3, log: true}
  betas: {values: [[0.9, 0.9], [0.95, 0.95]]}
  weight_decay: {values: [0, 0.03]}
  decay: {values: [cosine, linear]}
  batch_size: 128
  sequences: 6400
  reuse_data: false
  clip: 1
  compile: always
curriculum:
  windows: {values: [3, 9]}
  start: 3
  end: {values: [1e-4, 2e-5]}
  total_iterations: 288
  last_share: {values: [0.6, 0.8]}
