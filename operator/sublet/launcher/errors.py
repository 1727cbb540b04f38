"""The errors that end a launch before training starts."""

from __future__ import annotations


class LaunchError(Exception):
    """Training cannot start. The message is for the user, and says what to change."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class InvalidCommand(LaunchError):
    """The command cannot work in this gang, so a retry would fail too."""

    def __init__(self, message: str) -> None:
        super().__init__(message, exit_code=2)


class Interrupted(LaunchError):
    """The pod was told to stop before training started."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by signal {signal_number} before training started.", 128 + signal_number)
