# One subfolder a class.
defaults:
  - /shared/data@_here_
  - _self_

layout: folder
path: null
