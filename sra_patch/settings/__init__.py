"""Our variables: their table, and reading them from the environment and from .env files."""

from sra_patch.settings.env_file import preset_names, read_env_file
from sra_patch.settings.reading import Settings, concerns_us, read_settings
from sra_patch.settings.table import NAMES, VARIABLES

__all__ = [
    "NAMES",
    "VARIABLES",
    "Settings",
    "concerns_us",
    "preset_names",
    "read_env_file",
    "read_settings",
]
