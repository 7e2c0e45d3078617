"""Where and how work runs: the device, the memory budget, the cache and progress."""
