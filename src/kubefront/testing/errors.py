"""The one error of this package."""


class ControlPlaneError(OSError):
    """A program could not be fetched or started, or refused a set-up step. The message says what to do."""
