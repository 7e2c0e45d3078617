# @package _global_
# The report's system 1 under its own protocol: fusion weights from the test folds.
defaults:
  - override /system: fusion

system:
  optimistic: true
