defaults:
  - /defaults/field_logmel@_here_
