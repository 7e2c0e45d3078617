defaults:
  - /shared/clusters@_here_
  - _self_

kind: auto_clusters
index: db
k_min: 2
k_max: 10
