"""From settings to results: preparing data, cross-validation, metrics and comparisons."""
