"""Tries twice to import torch, and swallows the named class of exception."""

import sys

CAUGHT = {"Exception": Exception, "BaseException": BaseException}[sys.argv[1]]

for _ in range(2):
    try:
        import torch  # noqa: F401

        print("trained")
    except CAUGHT:
        pass
