# The paper's reference run (its figure 4). It trains the Transformer on the target window alone, with the RMSE loss.
# Cost: 2.9e16 FLOPs, which is days on a CPU. `sortsweep check FILE --estimate` times it on your machine.
training:
  loss: rmse

curriculum:
  lambdas: [1e-4]
  iterations: 1600
