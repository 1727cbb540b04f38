"""Reads what a notebook's user has asked for, with annotations on its pod or its owner, or with `%sublet`. Pure."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sublet.api import names
from sublet.api.base import LATEST_TIME, parse_duration
from sublet.api.loan import Pin
from sublet.jupyter import Requests
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.model import Notebook

_DAY = timedelta(hours=24)
_MAX_PINS = 32


@dataclass(frozen=True)
class UserRequests:
    claim: bool = False
    lend: bool = False
    on_owner: tuple[str, ...] = ()
    """Digests of the requests that are annotated on the owner.

    Sublet never removes those annotations. Each value counts once, and is then listed in the GpuLoan's `handled`.
    """
    pins: tuple[Pin, ...] = ()
    problem: str = ""

    def kept_until(self, now: datetime) -> datetime | None:
        return self.pins[-1].end if self.pins and self.pins[-1].end > now else None


def user_requests_of(notebook: Notebook, activity: Activity | None, now: datetime) -> UserRequests:
    owner = activity.owner_annotations if activity else None
    typed = (activity.magic_requests if activity else None) or Requests()
    all_read = activity is not None and owner is not None and activity.magic_requests is not None
    pod, record = notebook.pod, notebook.record
    on_pod = pod.metadata.annotations if pod else {}

    def digest(annotation: str) -> str | None:
        value = (owner or {}).get(annotation, "false")
        return None if value.lower() == "false" else f"{annotation}={hashlib.sha256(value.encode()).hexdigest()[:12]}"

    def asked(annotation: str, typed_at: datetime | None) -> bool:
        on_owner = digest(annotation)
        return (
            on_pod.get(annotation, "false").lower() != "false"
            or (on_owner is not None and on_owner not in record.handled)
            or typed_at is not None
        )

    texts = [source[names.KEEP_ANNOTATION] for source in (on_pod, owner or {}) if names.KEEP_ANNOTATION in source]
    times = [_instant(text) for text in texts]
    until = max(filter(None, [*times, typed.keep_until]), default=None)
    if until is None and not all_read and record.pins:
        # The request could not be read this time, which does not mean that it was withdrawn.
        until = record.pins[-1].asked
    on_owner = tuple(filter(None, map(digest, (names.CLAIM_ANNOTATION, names.LEND_ANNOTATION))))
    return UserRequests(
        claim=asked(names.CLAIM_ANNOTATION, typed.claim),
        lend=asked(names.LEND_ANNOTATION, typed.lend),
        on_owner=tuple(record.handled) if owner is None else on_owner,
        pins=tuple(pins_for(record.pins, until, parse_duration(notebook.policy.max_keep), now)),
        problem=f"{names.KEEP_ANNOTATION} is not a time such as 2030-01-31T17:00:00Z" if None in times else "",
    )


def pins_for(history: Sequence[Pin], until: datetime | None, allowance: timedelta, now: datetime) -> list[Pin]:
    """Returns the pins after a request to keep the GPUs until `until`.

    Each request is granted once, for as much of `allowance` as the pins of the last 24 hours have left.
    """
    now = now.replace(microsecond=0)
    # A later time would differ once it had been stored, and the request would be granted again in every cycle.
    until = until and min(until, LATEST_TIME)
    pins = [pin for pin in history if pin.end > now - _DAY or pin.asked > now]
    if pins and pins[-1].asked == until:
        return pins
    pins = [pin.replace(end=min(pin.end, now), asked=min(pin.asked, now)) for pin in pins if pin.end > pin.start]
    if until and until > now:
        used = sum((max(pin.end - max(pin.start, now - _DAY), timedelta(0)) for pin in pins), timedelta(0))
        left = until - now if allowance >= _DAY else max(allowance - used, timedelta(0))
        pins.append(Pin(start=now, end=now + min(until - now, left), asked=until))
    # The two oldest pins are merged into one of the same total length.
    while len(pins) > _MAX_PINS:
        pins[:2] = [pins[1].replace(start=pins[1].start - (pins[0].end - pins[0].start))]
    return pins


def _instant(text: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(text.strip().upper())
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
