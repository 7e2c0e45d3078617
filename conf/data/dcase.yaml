# meta.txt or meta.csv, with folds in evaluation_setup/.
defaults:
  - /defaults/dcase@_here_
