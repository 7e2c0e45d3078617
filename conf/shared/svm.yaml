kind: svm
costs: [1, 10, 100]
gammas: [0.1, 0.3, 1] # divided by the number of pooled values
inner_folds: 4
