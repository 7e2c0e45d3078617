# UrbanSound8K: metadata/UrbanSound8K.csv and audio/fold*/.
defaults:
  - /shared/data@_here_
  - _self_

layout: urbansound8k
path: null
