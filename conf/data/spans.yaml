# Recordings with Audacity's label files or Raven's selection tables.
defaults:
  - /defaults/spans@_here_
