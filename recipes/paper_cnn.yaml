# The paper's CNN (1,870,154 parameters) with its curriculum; the rest is as in paper_transformer.yaml.
# Cost: COST
model:
  body: cnn
  width: 128
  layers: 10   # cycles of five blocks
