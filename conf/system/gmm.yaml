kind: gmm
features: ${features}
clusters: ${oc.select:clusters,null}
components: 16
iterations: 40
tolerance: 1.0e-3
regularisation: 1.0e-3
