defaults:
  - /defaults/auto_clusters@_here_
  - _self_
  - override /system@_global_.system: gmm

index: ch
