# The paper's CNN (1,870,154 parameters) with its curriculum; the rest is as in paper_transformer.yaml.
# Cost: 6.3e16 FLOPs, which is weeks on a CPU. `check --estimate` times it on your machine.
model:
  body: cnn
  width: 128
  layers: 10   # cycles of five blocks
