# Is the paper's schedule the best for the paper's model? For GPUs.
# What is not set here is the paper's: its task, its Transformer, batches of 1000 from 500,000 sequences.
# Cost: about 3e17 FLOPs, which is months on a CPU. `check --estimate` times it on your machine.
sweep:
  trials: 16
  start_from:
    # The paper's own run, with its nine lambdas evenly spaced on a log axis.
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
