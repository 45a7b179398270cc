"""The one error of this package, and the check of its arguments."""

from collections.abc import Iterable


class ControlPlaneError(OSError):
    """A program could not be fetched or started, or refused a set-up step. The message says what to do."""


def texts(name: str, values: Iterable[str]) -> list[str]:
    """One text would pass for a list of its letters, and the number 1.30 for version 1.3."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        listed = list(values)
        if all(isinstance(value, str) for value in listed):
            return listed
    raise ValueError(f"{name} must be a list of strings, not {values!r}")
