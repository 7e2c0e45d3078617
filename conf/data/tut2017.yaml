# TUT Acoustic Scenes 2017
defaults:
  - dcase
  - _self_

folder_ending: 2017-development
