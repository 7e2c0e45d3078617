defaults:
  - /defaults/waveform@_here_
