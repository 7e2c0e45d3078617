defaults:
  - /defaults/scene_cnn@_here_
  - _self_
  - override /features@_global_.features: field_logmel

features: ${features}
