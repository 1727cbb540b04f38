"""Decides whether an eviction of a notebook's pod must wait for a save, and for how long. Pure.

The webhook notes each eviction that it refuses in an annotation on the pod. Every replica of the operator reads the
same note, so the bound on the wait holds whichever of them answers, and however often they restart.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import AwareDatetime, ConfigDict, Field, ValidationError

from sublet.api import names
from sublet.api.base import EPOCH, Model, parse_duration
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import persistent_paths, running_since
from sublet.notebooks.model import Notebook

# `kubectl drain` asks again every 5 seconds. The kernels are sealed only for this long after a request.
_NEXT_REQUEST_WITHIN = timedelta(seconds=20)
_ABANDONED_AFTER = timedelta(seconds=90)
# A client that pauses for longer than that between its requests would otherwise start a new wait with each, for ever.
_MAX_WAITS, _WAITS_REMEMBERED_FOR = 5, timedelta(hours=1)
# If no save has begun by then, no replica leads, or the notebook cannot be probed. A new leader takes half of this.
_SAVE_BEGINS_WITHIN = timedelta(seconds=45)
_PART_KEPT_FOR_LAST_SAVE = 1 / 5
CLOCK_TOLERANCE = timedelta(seconds=5)
"""Each replica follows the API server's clock, but only to within a few seconds."""


class Refusals(Model):
    """The note on a pod about the evictions that Sublet has refused."""

    model_config = ConfigDict(defer_build=False)  # Two threads read it, and building it on first use is not safe.

    pod_uid: str
    """A manifest that was copied from a running pod has its annotations too."""
    first: AwareDatetime
    """When the current wait began."""
    last: AwareDatetime
    waits: Annotated[int, Field(ge=1, le=_MAX_WAITS)] = 1
    """How many waits there have been in a row, counting this one."""


@dataclass(frozen=True)
class Eviction:
    """An eviction that has been asked for, and not abandoned."""

    refusals: Refusals
    bound: timedelta

    @property
    def due(self) -> datetime:
        """From then on the eviction is allowed, whatever the notebook is doing."""
        return self.refusals.first + self.bound

    @property
    def cells_due(self) -> datetime:
        """When running cells are interrupted, so that their kernels can still be saved."""
        return self.due - self.bound * _PART_KEPT_FOR_LAST_SAVE

    @property
    def expected_until(self) -> datetime:
        """The time by which a client that is still draining the node will have asked again."""
        return (self.refusals.last + _NEXT_REQUEST_WITHIN).replace(microsecond=0)


def can_save(notebook: Notebook, pod: Pod) -> bool:
    """Whether the pod may hold variables that a save could bring to a next pod."""
    policy = notebook.policy
    wanted = policy.state != "Discard" and parse_duration(policy.eviction_wait)
    runs = notebook.pod is not None and notebook.pod.uid == pod.uid and running_since(pod)
    return bool(wanted and runs and notebook.identity and persistent_paths(pod))


def eviction_of(notebook: Notebook, now: datetime) -> Eviction | None:
    """Returns the eviction that waits for this notebook's save, if there is one."""
    pod = notebook.pod
    refusals = _refusals_of(pod, now) if pod else None
    if pod and refusals and now < refusals.last + _ABANDONED_AFTER and can_save(notebook, pod):
        return Eviction(refusals, parse_duration(notebook.policy.eviction_wait))
    return None


def waiting_eviction(notebook: Notebook, pod: Pod, now: datetime) -> Eviction | None:
    """Returns the eviction as it stands after one more request at `now`, or None if that request must be allowed."""
    if not can_save(notebook, pod) or _is_released(notebook, pod, now):
        return None
    earlier, record = _refusals_of(pod, now), notebook.record
    if earlier is None or now > earlier.last + _WAITS_REMEMBERED_FOR:
        refusals = Refusals(pod_uid=pod.uid, first=now, last=now)
    elif now < earlier.last + _ABANDONED_AFTER:
        refusals = earlier.replace(last=now)
    elif earlier.waits < _MAX_WAITS:
        refusals = earlier.replace(first=now, last=now, waits=earlier.waits + 1)
    else:
        return None
    eviction = Eviction(refusals, parse_duration(notebook.policy.eviction_wait))
    unattended = record.move is None and now > max(refusals.first, record.since or refusals.first) + _SAVE_BEGINS_WITHIN
    return None if unattended or now >= eviction.due else eviction


def _is_released(notebook: Notebook, pod: Pod, now: datetime) -> bool:
    """Whether Sublet has done all that it can for this pod's variables."""
    record, move = notebook.record, notebook.record.move
    if move is None or record.pod_uid != pod.uid:
        return False
    if record.step == "Restarting":
        return move.taken_down
    return record.step == "Saved" and move.evictable_until is not None and now < move.evictable_until


def _refusals_of(pod: Pod, now: datetime) -> Refusals | None:
    """The pod's user can write the annotation too, so one that is malformed or lies in the future is ignored."""
    if text := pod.metadata.annotations.get(names.EVICTION_ANNOTATION):
        with suppress(ValidationError):
            refusals = Refusals.model_validate_json(text)
            possible = all(EPOCH < time <= now + CLOCK_TOLERANCE for time in (refusals.first, refusals.last))
            if possible and refusals.pod_uid == pod.uid:
                return refusals
    return None
