# A CSV file with the columns path and label, and perhaps start, end, group and fold.
defaults:
  - /defaults/table@_here_
