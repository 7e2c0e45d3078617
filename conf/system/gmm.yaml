defaults:
  - /defaults/gmm@_here_
  - _self_

features: ${features}
clusters: ${oc.select:clusters,null}
