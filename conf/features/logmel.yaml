kind: logmel
channel: mono # left, right, mid or side
window: 0.04 # seconds
hop: 0.02
bands: 40
scale: slaney # or htk
squared: false # true: bands of power, not of magnitudes
floor: 2.220446049250313e-16 # added before the log
