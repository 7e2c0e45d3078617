# One subfolder a class.
defaults:
  - /defaults/folder@_here_
