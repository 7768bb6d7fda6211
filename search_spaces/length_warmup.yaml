# Your own training loop: a byte-level language model that warms up on short rows. docs/your-own-loop.md explains it.
# Cost: about 2e12 FLOPs, or just over a minute on two cores.
loop: {factory: length_warmup.py:train}
task:
  dials: {length: {easy: 16, target: 256, values: [16, 32, 64, 128, 256]}}
training: {lr: {min: 3e-3, max: 3e-2, log: true}}   # The loop reads this as run.lr, and keeps its own rate curve.
curriculum: {total_steps: 400}
sweep:
  trials: 12
  ranges: auto   # Search the schedule. `sortsweep check` prints the ranges.
  objective: "min:loss"
