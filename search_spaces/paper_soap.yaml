# Like paper.yaml, but with SOAP in place of Adam, and the learning rate schedule is searched too. It is meant for GPUs.
# The learning rates are a guess based on the small model, since no model of this size has been trained with sortsweep.
# Cost: about 3e17 FLOPs, which is months on a CPU. `sortsweep check FILE --estimate` times it on your machine.
sweep:
  trials: 16
  sampler: auto
  start_from:
    # The first trial has the paper's schedule.
    - curriculum.windows: 9
      curriculum.start: 1
      curriculum.curve: 1
      curriculum.tilt: 1
      curriculum.total_iterations: 1530
      training.lr: 1e-3
      training.lr_schedule: restart
    # The second has what works best on the small model: few windows, most steps on the target,
    # and one learning rate schedule.
    - curriculum.windows: 3
      curriculum.start: 3
      curriculum.curve: 1
      curriculum.tilt: 16
      curriculum.total_iterations: 765
      training.lr: 1e-3
      training.lr_schedule: single

training:
  optimizer: soap
  keep_optimizer: true
  clip: 1
  lr: {min: 2e-4, max: 4e-3, log: true}
  lr_schedule: {values: [restart, single, hold]}

curriculum:
  windows: {min: 3, max: 13}
  start: {values: [3, 1, 0.3]}
  curve: {values: [0.5, 1, 2]}
  total_iterations: {values: [765, 1530]}
  tilt: {values: [1, 4, 16]}
