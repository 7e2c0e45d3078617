"""Labelled spans of recordings: their files, their checks, and the clips that they give."""
