kind: cqcc
channel: mono # left, right, mid or side
coefficients: 20
preemphasis: 0
