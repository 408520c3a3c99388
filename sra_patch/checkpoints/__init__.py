"""Checkpoints: the keys that the layer adds, and reading and rewriting the files."""
