# The paper's CNN (1,870,154 parameters), trained with the paper's curriculum.
# All other settings are the defaults, which paper_transformer.yaml spells out.
# Cost: 6.3e16 FLOPs, which is weeks on a CPU. `sortsweep check FILE --estimate` times it on your machine.
model:
  body: cnn
  width: 128
  layers: 10   # Each layer is a cycle of five blocks.
