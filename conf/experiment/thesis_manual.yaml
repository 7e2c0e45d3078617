# @package _global_
# The thesis's count for each TUT class. It chose them on the development test folds.
defaults:
  - /clusters: manual

clusters:
  optimistic: true
  counts:
    - [beach, 5]
    - [cafe/restaurant, 2]
    - [car, 10]
    - [city_center, 3]
    - [forest_path, 2]
    - [metro_station, 3]
    - [park, 5]
    - [residential_area, 10]
    - [train, 10]
