# The paper's reference run (its figure 4): the Transformer on the target window alone, with the RMSE loss.
# Cost: COST
training:
  loss: rmse

curriculum:
  lambdas: [1e-4]
  iterations: 1600
