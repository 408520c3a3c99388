"""Pruning edges during training. A pruned weight is held at zero, so forward is untouched."""
