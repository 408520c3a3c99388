"""The environment of a command that we start."""

import os

from sra_patch.settings import NAMES, host_view
from sra_patch.settings.env_file import PACKAGE_FOLDER

SITE_FOLDER = os.path.join(PACKAGE_FOLDER, "startup", "site")
# Set by `sra-patch doctor` for the script that it examines: the folder for its findings.
DOCTOR_VARIABLE = "SRA_PATCH_DOCTOR_FOLDER"


def child_environment(variables: dict[str, str], *, inherit: bool) -> dict[str, str]:
    """Our environment plus `variables`, with the layer on even where no .pth is installed.

    Unless `inherit` is set, values of our variables that this process has are left out.
    """
    ours = host_view.as_typed(os.environ)
    environment = {
        name: value for name, value in ours.items() if inherit or name not in NAMES
    } | variables
    search_path = [SITE_FOLDER, environment.get("PYTHONPATH", "")]
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, search_path))}
