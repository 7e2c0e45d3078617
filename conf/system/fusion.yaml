defaults:
  - /defaults/fusion@_here_
