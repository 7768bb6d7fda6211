# Your own task, with a dial of its own: add two six-digit numbers. docs/your-own-task.md has its verdict.
# Cost: about 1.3e12 FLOPs, or under 2 minutes on two cores.
sweep: {trials: 8, objective: "min:loss"}
task:
  factory: addition.py:Addition
  dials: {digits: {easy: 1, target: 6}}
model: {factory: addition.py:Adder}
training: {lr: {min: 2e-3, max: 1e-2, log: true}, clip: 1}
curriculum:
  windows: {min: 2, max: 6}
  last_share: {min: 0.3, max: 0.7, step: 0.2}   # The share of the steps that the six-digit window gets.
  total_steps: 1000
