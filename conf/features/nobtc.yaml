defaults:
  - /defaults/nobtc@_here_
