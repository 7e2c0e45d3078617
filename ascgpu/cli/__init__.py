"""What the commands share. Only this package imports Hydra."""

import os

# The idle threads of torch and of NumPy wait busily for milliseconds by default. That starves each
# other, the threads that read files, and other processes, such as the jobs of a sweep. Both read
# these settings when they are imported, so a command imports this package first.
BRIEF_WAITS = {"GOMP_SPINCOUNT": "10000", "OPENBLAS_THREAD_TIMEOUT": "12"}
os.environ.update({name: value for name, value in BRIEF_WAITS.items() if name not in os.environ})
