"""Reading recordings and arrays from files. Nothing here imports torch."""
