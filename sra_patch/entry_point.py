"""Runs at every interpreter start, so it imports nothing that `site` has not loaded already."""

import os


def start_layer() -> None:
    """Arm the layer if an SRA variable is set. The .start file and the .pth file call this."""
    for name in os.environ:
        if name[:3].upper() == "SRA":
            from sra_patch.startup import arm

            return arm()
