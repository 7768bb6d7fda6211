# The sweep that benchmarks/soak.py kills and resumes.
# Its trials share their early windows, and take a few seconds each.
sweep: {seeds: 2, sampler: auto}
model: {stem: contrast, head: rank, norm: pre, width: 16, layers: 1, heads: 2, ff_width: 16}
training: {lr: 1e-2, lr_coupling: 0.7, batch_size: 128, sequences: 1280, reuse_data: false, eps: 1e-8, clip: 1}
curriculum:
  lambdas: [1, {values: [0.3, 0.1]}, {min: 3e-3, max: 5e-2, log: true}, 1e-3, 3e-4, 1e-4]
  iterations: 60
