kind: mfcc
channel: mono # left, right, mid or side
window: 0.04 # seconds
hop: 0.02
bands: 40
coefficients: 20
floor: 1.0e-6 # added before the log
