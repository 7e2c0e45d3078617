defaults:
  - /defaults/detector@_here_
  - _self_
  - override /features@_global_.features: call_spectrum

features: ${features}
