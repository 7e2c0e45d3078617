defaults:
  - /defaults/mlp@_here_
  - _self_
  - override /features@_global_.features: logmel

features: ${features}
