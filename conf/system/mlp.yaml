defaults:
  - _self_
  - override /features@_global_.features: logmel

kind: mlp
features: ${features}
context: 2 # frames on either side
layers: 2
units: 50
dropout: 0.2
batch: 256
learning_rate: 1.0e-3
epochs: 200
patience: 10
