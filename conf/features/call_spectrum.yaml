defaults:
  - /defaults/call_spectrum@_here_
