# Which lambda schedule, budget and size teach the paper's Transformer the paper's full task?
# The model is a small one, and the optimiser is SOAP rather than Adam; paper.yaml has the paper's own, for GPUs.
# Cost: about 1.2e13 FLOPs; 8 minutes on two cores. Without a C++ compiler, twice as long.
sweep:
  trials: 16
  sampler: branch   # two trials in three go on from the best one's stored windows
  start_from:
    # A plain schedule with a tuned rate is a strong start.
    - curriculum.windows: 4
      curriculum.start: 3
      curriculum.curve: 1
      curriculum.last_share: 0.5
      curriculum.total_iterations: 80
      training.lr: 6e-3
      training.lr_schedule: hold
      model.layers: 4

model:
  stem: mlp
  body: transformer
  head: vectors
  width: 32
  layers: {values: [3, 4]}
  heads: 8
  ff_width: 32

training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: {min: 3e-3, max: 1e-2, log: true}
  lr_schedule: {values: [restart, single, hold]}   # decay in each window (the paper's), over all, or in the last
  batch_size: 128
  sequences: 6400                                  # so an iteration is 50 steps
  reuse_data: false
  clip: 1
  compile: always

curriculum:
  windows: {min: 2, max: 9}
  start: {values: [5, 3, 1, 0.3]}                  # the first lambda; the last is the target, 1e-4
  curve: {min: 0.5, max: 2.5, step: 0.5}           # above 1, linger in the easy windows
  total_iterations: {min: 60, max: 100, step: 20}
  last_share: {min: 0.2, max: 0.8, step: 0.1}      # of the iterations, spent on the target
