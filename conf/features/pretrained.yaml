defaults:
  - /defaults/pretrained@_here_
  - _self_

# The command's own setting: the feature never sees it, so no cache key or saved model has it.
download: false
