defaults:
  - /shared/clusters@_here_
  - _self_

kind: manual_clusters
counts: null # [["park",3],["bus",2,8]]: class, count, perhaps components; other classes have 1
optimistic: false # true labels the results: the counts were chosen on these test folds
