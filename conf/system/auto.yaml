# The detector for short or overlapping calls, and otherwise the ensemble, whose settings it takes.
defaults:
  - /defaults/by_labels@_here_
