kind: gmm
features: ${features}
clusters: ${oc.select:clusters,null}
components: 16
iterations: 40
tolerance: 1.0e-3
regularisation: 1.0e-3
warm_up: 0.75 # the share of iterations that a large class spends on a sample of its frames
