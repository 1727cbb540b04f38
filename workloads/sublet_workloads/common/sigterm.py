"""Turn SIGTERM into a flag that a training loop checks between steps."""

import signal
from types import FrameType

# Exiting with 0 would tell Sublet that the work is finished.
EXIT_CODE = 128 + signal.SIGTERM


class Termination:
    def __init__(self) -> None:
        self.requested = False

    def __enter__(self) -> "Termination":
        self._previous = signal.signal(signal.SIGTERM, self._request)
        return self

    def __exit__(self, *exception: object) -> None:
        signal.signal(signal.SIGTERM, self._previous)

    def _request(self, number: int, frame: FrameType | None) -> None:
        self.requested = True
