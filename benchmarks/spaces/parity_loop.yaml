# The space of `benchmarks.overhead --case loop`. A trial has five windows on average, and takes about half a second.
sweep: {sampler: tpe, objective: "max:margin", resources: {gpus: 0}}
loop: {factory: parity_loop.py:train}
task:
  dials: {bias: {easy: 1.0, target: 0.01, log: true}}
training: {lr: {min: 3e-3, max: 3e-2, log: true}}
curriculum:
  windows: {min: 2, max: 8}
  start: {values: [0.9, 0.7, 0.5]}
  curve: {values: [1, 2, 3]}
  total_steps: 960
