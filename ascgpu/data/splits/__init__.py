"""Groups and folds, which keep a recording on one side of a split."""
