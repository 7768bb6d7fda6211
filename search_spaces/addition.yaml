# Your own task, with a dial of its own: add two six-digit numbers. docs/results.md has its verdict.
# Cost: about 1.4e12 FLOPs, or under 2 minutes on two cores.
sweep:
  trials: 8
  ranges: auto   # Search the schedule and the learning rate. `sortsweep check` prints the ranges.
  objective: "min:loss"
task:
  factory: addition.py:Addition
  dials: {digits: {easy: 1, target: 6}}
model: {factory: addition.py:Adder}
training: {clip: 1}
curriculum: {total_steps: 1000}
