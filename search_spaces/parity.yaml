# An example of your own task that is not sorting. parity.py defines its data, model, loss and metrics.
# docs/your-own-task.md explains such tasks and gives the results.
# Cost: about 1e11 FLOPs, or about a minute on two cores.
sweep: {trials: 8, sampler: auto, objective: "max:margin"}
task: {factory: parity.py:Parity, args: {bits: 6}, length: 40, dim: 1, sigma_min: 0.01, sigma_max: 1}
model: {factory: parity.py:network, args: {width: 128}}
training: {lr: {min: 3e-3, max: 3e-2, log: true}, batch_size: 128, sequences: 6400, reuse_data: false}
curriculum:
  windows: {min: 2, max: 6}
  start: {values: [0.9, 0.7, 0.5]}
  curve: {values: [1, 2, 3]}
  total_iterations: 60
