"""The one path from clips to their features."""
