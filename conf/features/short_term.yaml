defaults:
  - /defaults/short_term@_here_
