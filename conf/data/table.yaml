# A CSV file with the columns path and label, and perhaps group and fold.
defaults:
  - /shared/data@_here_
  - _self_

layout: table
path: null
root: null # where its paths start; null: the table's folder
path_column: null # null: found by the usual names
label_column: null
group_column: null
fold_column: null
