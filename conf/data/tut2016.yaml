# TUT Acoustic Scenes 2016
defaults:
  - dcase
  - _self_

folder_ending: 2016-development
