defaults:
  - /defaults/cqcc@_here_
