defaults:
  - /defaults/ensemble@_here_
