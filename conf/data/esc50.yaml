# ESC-50: meta/esc50.csv and audio/.
defaults:
  - /defaults/esc50@_here_
