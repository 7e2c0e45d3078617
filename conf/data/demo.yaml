# Synthetic binaural scenes, made on first use.
defaults:
  - /shared/data@_here_
  - _self_

layout: demo
locations: 5 # for each scene
clips: 4 # for each location
seconds: 4
