# TAU Urban Acoustic Scenes 2020 Mobile
defaults:
  - dcase
  - _self_

folder_ending: 2020-mobile-development
