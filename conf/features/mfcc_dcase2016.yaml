defaults:
  - /defaults/mfcc_dcase2016@_here_
