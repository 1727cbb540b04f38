"""The record of a run: every version of each object that the API server showed, and what people did and saw."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from dev.demo.kubectl import Json

NEVER = math.inf

EXPECTATION_LABEL = "soak.sublet.dev/expect"
"""A label on a job or a notebook's pod that tells the observer what to expect. A job without it must succeed."""
STARTS_AT_ONCE, NEVER_STARTS, NEVER_ANSWERS = "starts-at-once", "never-starts", "never-answers"
LACKS_IMAGE, LACKS_CODE = "lacks-image", "lacks-code"
"""A job that lacks its image or its code may be given free GPUs, but must soon release them."""


@dataclass
class Timeline:
    """One object's versions, each with the time at which it was seen."""

    versions: list[tuple[float, Json]] = field(default_factory=list)
    deleted: float = NEVER

    @property
    def created(self) -> float:
        return self.versions[0][0]

    @property
    def first(self) -> Json:
        return self.versions[0][1]

    @property
    def last(self) -> Json:
        return self.versions[-1][1]

    @property
    def uid(self) -> str:
        return str(self.first["metadata"]["uid"])

    @property
    def name(self) -> str:
        return str(self.first["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.first["metadata"].get("namespace", ""))

    @property
    def labels(self) -> Json:
        return dict(self.first["metadata"].get("labels", {}))

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def when(self, holds: Callable[[Json], object]) -> float:
        """Returns the time of the first version for which `holds` is true, or NEVER."""
        return next((seen for seen, version in self.versions if holds(version)), NEVER)

    def spans(self, holds: Callable[[Json], object]) -> Iterator[tuple[float, float]]:
        """Yields the start and the end of each period in which `holds` was true of the object."""
        start = None
        for seen, version in self.versions:
            if holds(version):
                start = seen if start is None else start
            elif start is not None:
                yield start, seen
                start = None
        if start is not None:
            yield start, self.deleted


@dataclass
class Note:
    """An event that the API server does not show, such as a cell that ran or a node that was cut off."""

    start: float
    end: float
    facts: Json

    def __getitem__(self, name: str) -> Any:
        return self.facts.get(name)

    def overlaps(self, start: float, end: float) -> bool:
        return self.start <= end and start <= self.end


class History:
    """The timelines and the notes of one run. Times are seconds since the start of the run."""

    def __init__(self, clock: Callable[[], float] | None = None) -> None:
        began = time.monotonic()
        self.now = clock or (lambda: time.monotonic() - began)
        self._timelines: dict[str, dict[str, Timeline]] = defaultdict(dict)
        self._notes: dict[str, list[Note]] = defaultdict(list)

    def see(self, kind: str, event: str, item: Json) -> None:
        """Records an event from a watch."""
        item["metadata"].pop("managedFields", None)
        timeline, now = self._timelines[kind].setdefault(item["metadata"]["uid"], Timeline()), self.now()
        timeline.versions.append((now, item))
        if event == "DELETED":
            timeline.deleted = now

    def note(self, what: str, **facts: object) -> Note:
        now = self.now()
        self._notes[what].append(note := Note(now, now, facts))
        return note

    @contextmanager
    def during(self, what: str, **facts: object) -> Iterator[Note]:
        note = self.note(what, **facts)
        note.end = NEVER
        try:
            yield note
        finally:
            note.end = self.now()

    def timelines(self, *kinds: str) -> list[Timeline]:
        return [timeline for kind in kinds for timeline in self._timelines[kind].values()]

    def timeline(self, kind: str, uid: str) -> Timeline | None:
        return self._timelines[kind].get(uid)

    def notes(self, what: str, **facts: object) -> list[Note]:
        return [note for note in self._notes[what] if facts.items() <= note.facts.items()]

    def uptime(self, start: float, end: float) -> float:
        """The seconds between two times in which the operator and the API server were both up."""
        end = min(end, self.now())
        down = (min(end, note.end) - max(start, note.start) for note in self.notes("outage"))
        return end - start - sum(seconds for seconds in down if seconds > 0)

    def save(self, path: Path) -> None:
        timelines = {kind: list(found.values()) for kind, found in self._timelines.items()}
        path.write_text(json.dumps({"end": self.now(), "timelines": timelines, "notes": self._notes}, default=vars))

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        history = cls(lambda: float(saved["end"]))
        for kind, found in saved["timelines"].items():
            history._timelines[kind] = {timeline.uid: timeline for timeline in (Timeline(**each) for each in found)}
        for what, notes in saved["notes"].items():
            history._notes[what] = [Note(**each) for each in notes]
        return history
