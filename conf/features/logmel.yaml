defaults:
  - /defaults/logmel@_here_
