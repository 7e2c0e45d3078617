defaults:
  - /defaults/scfc@_here_
