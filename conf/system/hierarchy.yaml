defaults:
  - /defaults/hierarchy@_here_
  - /system@inner: fusion
