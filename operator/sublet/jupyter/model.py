"""What the rest of the operator gives to this package, and gets back."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

Marks = Mapping[str, str]
"""Opaque, small and JSON-safe: the activity that Sublet itself caused. Keep the latest, and pass it back."""

USES = "uses"
"""The key of the mark that holds a digest of `Activity.uses`."""

Policy = Literal["Preserve", "BestEffort", "Discard"]


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    base_url: str = "/"
    token: str = field(default="", repr=False)


class JupyterError(Exception):
    """The server gave no usable answer. The text is one clause, the same on every attempt, without the token."""


@dataclass(frozen=True)
class Activity:
    busy: str | None
    """A clause such as "is running a cell"."""
    last_used: datetime | None
    """The user's latest use of any kernel, terminal or document, by the notebook's clock."""
    kernels: int
    uses: frozenset[datetime] = field(default=frozenset(), compare=False)
    """The last use of each of them. The notebook's clock may be wrong, so only a change in these means anything."""

    def noted_in(self, marks: Marks) -> Marks:
        """The marks, with a record of these uses for `used_since`."""
        return {**marks, USES: self._digest()}

    def used_since(self, marks: Marks) -> bool:
        """Whether the notebook is busy, or its uses differ from those that were noted in `marks`."""
        return bool(self.busy) or marks.get(USES) != self._digest()

    def _digest(self) -> str:
        return hashlib.sha256(" ".join(sorted(map(str, self.uses))).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Saved:
    path: str
    """The save's folder in the pod, or "" if there was nothing to save."""
    skipped: tuple[str, ...]
    marks: Marks


class NotSaved(Exception):
    """The notebook must not be restarted. `reason` is CamelCase; `message` gives the cause and the cure."""

    def __init__(self, reason: str, message: str, marks: Marks | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.marks: Marks = marks or {}


@dataclass(frozen=True)
class Restored:
    problems: tuple[str, ...]
    """Empty when everything came back."""
    marks: Marks


@dataclass(frozen=True)
class Requests:
    """What the user has asked for with `%sublet`. The times are the operator's, from when it first saw each request."""

    claim: datetime | None = None
    lend: datetime | None = None
    keep_until: datetime | None = None


@dataclass(frozen=True)
class Exchanged:
    requests: Requests
    marks: Marks


@dataclass(frozen=True)
class Inside:
    busy: str | None
    """A clause such as "has a command running in a terminal", with none of the user's text in it."""
    marks: Marks
    uptime: timedelta
    """How long the server has run."""
    ages: Mapping[datetime, timedelta]
    """How long ago each of `Activity.uses` was. Where that is in doubt, the age errs on the short side."""
