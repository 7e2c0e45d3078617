kind: short_term
channel: mono # left, right, mid or side
window: 0.02 # seconds
hop: 0.01
preemphasis: 0
