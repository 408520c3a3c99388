"""The errors that the package raises among its own parts. `Runtime.stop` ends a host's run."""


class UsageError(ValueError):
    """Bad input from the user. The message names the cause and the fix."""


class CannotPatch(BaseException):
    """The host does something that a patch cannot follow.

    It passes through the host's own code, whose `except Exception` must not catch it.
    """

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


class CannotFixEdges(CannotPatch):
    """The edge fix is the patch concerned."""
