kind: mfcc_dcase2016
channel: mono # left, right, mid or side
window: 0.04 # seconds
hop: 0.02
bands: 40
coefficients: 20
