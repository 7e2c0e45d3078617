# meta.txt or meta.csv, with folds in evaluation_setup/.
defaults:
  - /shared/data@_here_
  - _self_

layout: dcase
path: null
folder_ending: "" # picks the set, if `path` holds several
skip_error_spans: false # leave out what error.txt lists
