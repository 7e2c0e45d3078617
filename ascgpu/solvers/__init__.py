"""Tensors in, tensors out. Solvers know nothing of files, class names or configuration."""
