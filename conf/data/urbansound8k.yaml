# UrbanSound8K: metadata/UrbanSound8K.csv and audio/fold*/.
defaults:
  - /defaults/urbansound8k@_here_
