kind: scfc
channel: mono # left, right, mid or side
window: 0.02 # seconds
hop: 0.01
preemphasis: 0.97
bands: 60
weighting: energy # or magnitude
