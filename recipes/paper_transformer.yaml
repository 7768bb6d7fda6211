# The paper's Transformer (589,194 parameters), trained with the paper's curriculum. Every value here is the default.
# Cost: 2.8e16 FLOPs, which is days on a CPU. `sortsweep check FILE --estimate` times it on your machine.
model:
  stem: mlp
  body: transformer
  head: vectors
  norm: post
  width: 128
  layers: 10
  heads: 4
  ff_width: 32

training:
  loss: weighted
  lr: 5e-4
  batch_size: 1000
  sequences: 500_000
  reuse_data: true

curriculum:
  lambdas: [1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4]
  iterations: 170
