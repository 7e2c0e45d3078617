defaults:
  - /defaults/mfcc@_here_
