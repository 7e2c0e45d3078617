# TAU Urban Acoustic Scenes 2019
defaults:
  - dcase
  - _self_

folder_ending: 2019-development
