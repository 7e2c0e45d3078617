# A CSV file with the columns path and label, and perhaps group and fold.
defaults:
  - /defaults/table@_here_
