"""Tensor maths. Nothing here knows of environments or hosts."""
