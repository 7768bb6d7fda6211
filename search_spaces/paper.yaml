# Tests whether the paper's schedule is the best one for the paper's full-size model. This sweep is meant for GPUs.
# Every key that is not set here has the paper's value: its task, its Transformer, and batches of 1000
# from a set of 500,000 sequences.
# Cost: about 3e17 FLOPs, which is months on a CPU. `sortsweep check FILE --estimate` times it on your machine.
sweep:
  trials: 16
  sampler: auto
  start_from:
    # The first trial is the paper's own run, with its nine lambdas evenly spaced on a log axis.
    - curriculum.windows: 9
      curriculum.start: 1
      curriculum.curve: 1
      curriculum.tilt: 1
      curriculum.total_iterations: 1530
      training.lr: 5e-4
      training.lr_coupling: 0

training:
  lr: {min: 1e-4, max: 2e-3, log: true}
  lr_coupling: {min: 0, max: 0.5, step: 0.1}

curriculum:
  windows: {min: 3, max: 13}
  start: {values: [3, 1, 0.3]}
  curve: {values: [0.5, 1, 2]}
  total_iterations: {values: [765, 1530]}
  tilt: {values: [0.5, 1, 2]}
