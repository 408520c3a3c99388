"""Running a host's code for our own information, and leaving no trace of it."""

from sra_patch.trials.host_state import is_host_file
from sra_patch.trials.trial import Trial, trial

__all__ = ["Trial", "is_host_file", "trial"]
