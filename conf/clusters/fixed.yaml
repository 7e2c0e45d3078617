defaults:
  - /shared/clusters@_here_
  - _self_

kind: fixed_clusters
k: 2
