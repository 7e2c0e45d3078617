"""Both papers' tables and figures, beside the published ones: python -m experiments.papers -h"""
