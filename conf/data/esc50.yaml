# ESC-50: meta/esc50.csv and audio/.
defaults:
  - /shared/data@_here_
  - _self_

layout: esc50
path: null
