"""Finding, checking, grouping and splitting recordings. Nothing here imports torch."""
