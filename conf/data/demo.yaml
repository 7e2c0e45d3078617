# Synthetic binaural scenes, made on first use.
defaults:
  - /defaults/demo@_here_
