"""Classifiers, and the combinators that take classifiers. Everything fitted belongs to one."""
