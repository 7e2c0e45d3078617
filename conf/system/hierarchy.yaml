defaults:
  - /system@inner: fusion
  - _self_

kind: hierarchy
groups: null # tut, tau, demo or {name:["class",...],...}; null: the shipped set that suits
