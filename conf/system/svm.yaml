defaults:
  - /defaults/svm@_here_
  - _self_

features: ${features}
