# Addition of three-digit numbers for benchmarks.search, with wide ranges and no start point.
sweep: {trials: 16, objective: "min:loss"}
task:
  factory: ../../search_spaces/addition.py:Addition
  dials: {digits: {easy: 1, target: 3}}
model: {factory: small_adder.py:SmallAdder, args: {places: 4, width: 64}}
training: {lr: {min: 1e-4, max: 1e-1, log: true}}
curriculum:
  windows: {min: 2, max: 6}
  start: {min: 1, max: 2}
  curve: {min: 0.5, max: 2, log: true}
  last_share: {min: 0.1, max: 0.9}
  total_steps: 800
evaluation: {validation: 1000, test: 2000, per_pixel: 1}
