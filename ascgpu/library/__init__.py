"""The functions that users call: reading data, training, and working with a classifier."""
