# An example of your own task, which is learnt only with a curriculum. parity.py defines its data, model and scores.
# docs/your-own-task.md explains such tasks, and docs/results.md has its verdict.
# Cost: about 1e11 FLOPs, or about a minute on two cores.
sweep: {trials: 12, sampler: auto, objective: "max:margin"}
task:
  factory: parity.py:Parity
  args: {length: 40, bits: 6}
  dials: {bias: {easy: 1.0, target: 0.01, log: true}}
model: {factory: parity.py:network, args: {length: 40, width: 128}}
training: {lr: {min: 3e-3, max: 3e-2, log: true}, batch_size: 128}
curriculum:
  windows: {min: 2, max: 6}
  start: {values: [0.9, 0.7, 0.5]}
  curve: {values: [1, 2, 3]}
  total_steps: 3000
