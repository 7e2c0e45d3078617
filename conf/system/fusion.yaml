defaults:
  - /shared@branches.nobtc: svm
  - /features@branches.nobtc.features: nobtc
  - /shared@branches.scfc: svm
  - /features@branches.scfc.features: scfc
  - /shared@branches.cqcc: svm
  - /features@branches.cqcc.features: cqcc
  - /shared@branches.short_term: svm
  - /features@branches.short_term.features: short_term
  - _self_

kind: fusion
channels: [left, right] # mono alone, unless every file is true stereo
inner_folds: 4
ridge: 1.0e-3
optimistic: false # true: the report's protocol, with weights from the test folds
branches:
  short_term:
    features:
      preemphasis: 0.97
