"""The papers' tables and the benchmarks, as commands to run from the repository's root."""
