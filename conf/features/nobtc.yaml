kind: nobtc
channel: mono # left, right, mid or side
window: 0.02 # seconds
hop: 0.01
preemphasis: 0.97
bands: 60
blocks: 3
floor: 1.0e-10 # added before the log
