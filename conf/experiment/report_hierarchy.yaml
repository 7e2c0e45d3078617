# @package _global_
# The report's system 2 under its own protocol: fusion weights from the test folds.
defaults:
  - override /system: hierarchy

system:
  inner:
    optimistic: true
