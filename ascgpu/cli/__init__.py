"""What the commands share. Only this package imports Hydra."""
