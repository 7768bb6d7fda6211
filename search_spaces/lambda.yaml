# Searches the lambda schedule, learning rate, budget and width of the paper's Transformer, on the paper's task.
# The model is smaller than the paper's, and the optimiser is SOAP rather than Adam.
# paper.yaml has the paper's own model and optimiser, and is meant for GPUs.
# Cost: about 1e13 FLOPs, or 4 minutes on two cores. Without a C++ compiler it takes twice as long.
sweep:
  trials: 12
  sampler: auto
  start_from:
    # The first trials are a plain schedule with a tuned learning rate, which is hard to beat, at both budgets.
    - &plain
      curriculum.windows: 4
      curriculum.start: 3
      curriculum.curve: 1
      curriculum.last_share: 0.5
      curriculum.total_flops: 3e11
      training.lr: 6e-3
      training.lr_schedule: hold
      model.width: 32
    - {<<: *plain, curriculum.total_flops: 1.2e12}

model:
  stem: mlp
  body: transformer
  head: vectors
  width: {values: [24, 32]}                        # Each width takes about 20 s to compile.
  layers: 4
  heads: 8
  ff_width: 32

training:
  optimizer: soap
  betas: [0.9, 0.9]
  keep_optimizer: true
  lr: {min: 3e-3, max: 1e-2, log: true}
  lr_schedule: {values: [restart, single, hold]}   # Decay in each window (the paper's), once over all, or in the last.
  batch_size: 128
  sequences: 6400                                  # This makes an iteration 50 steps.
  reuse_data: false
  clip: 1
  compile: always

curriculum:
  windows: {min: 2, max: 9}
  start: {values: [5, 3, 1, 0.3]}                  # The first lambda. The last is the target's, 1e-4.
  curve: {min: 0.5, max: 2.5, step: 0.5}           # Above 1, more of the windows are easy ones.
  total_flops: {values: [3e11, 1.2e12]}            # A larger model gets fewer steps.
  last_share: {min: 0.2, max: 0.8, step: 0.1}      # The share of the iterations that the last window gets.
