"""Turn the commands that a user has typed with `%sublet` into requests that are dated by the operator's clock.

The magic gives each request an id, but no time. Sublet writes a receipt to the mailbox that says when it first saw that
id, and in which run of the server. A request therefore keeps its date when the operator restarts, and counts as
fulfilled when the notebook restarts.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from sublet import clock
from sublet.jupyter.api import Api
from sublet.jupyter.model import Requests

_TOLERANCE = 300  # Seconds of tolerance when two times are compared.

Seconds = Annotated[float, Field(ge=0, le=1e11)]
Kind = Literal["claim", "lend", "keep"]


class LenientModel(BaseModel):
    """A model of a file that the user can edit. An invalid field becomes None, and does not affect the others."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _none_if_invalid(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            return None


class _Request(BaseModel):
    id: str = Field(max_length=64)
    seconds: float = Field(0, ge=0, le=1e10)
    """How long to keep the GPUs."""


class RawRequests(LenientModel):
    """The requests as the magic wrote them.

    A plain number is a Unix time by the notebook's clock. The first version of the magic stored those on users'
    volumes.
    """

    claim: _Request | Seconds | None = None
    lend: _Request | Seconds | None = None
    keep: _Request | None = None
    keep_until: Seconds | None = None


class Receipt(BaseModel):
    id: str
    time: Seconds
    """When the request was first seen or, for `keep`, when it ends."""
    run: str | None = None
    """The run of the server in which the request was made, or None if that run is known to be over."""


async def issue_receipts(
    api: Api, raw: RawRequests, earlier: Mapping[Kind, Receipt] | None, run: str | None
) -> dict[Kind, Receipt]:
    """Return a receipt for each request, reusing the `earlier` ones.

    `earlier` is None if the receipts were lost. Old requests would then look new, so they are treated as fulfilled.
    """
    now, server_time = clock.now().timestamp(), api.server_time().timestamp()
    receipts: dict[Kind, Receipt] = {}
    asked: dict[Kind, _Request | float | None] = {
        "claim": raw.claim,
        "lend": raw.lend,
        "keep": raw.keep_until or raw.keep,
    }
    for kind, request in asked.items():
        if request is None:
            continue
        request_id = request.id if isinstance(request, _Request) else str(request)
        if earlier and kind in earlier and earlier[kind].id == request_id:
            receipts[kind] = earlier[kind]
        elif isinstance(request, _Request):
            receipts[kind] = Receipt(id=request_id, time=now + request.seconds, run=None if earlier is None else run)
        elif kind == "keep":
            receipts[kind] = Receipt(id=request_id, time=min(max(now + request - server_time, 0), 1e11), run=run)
        else:
            current = (await api.started()).timestamp() <= request <= server_time + _TOLERANCE
            receipts[kind] = Receipt(id=request_id, time=now, run=run if current else None)
    return receipts


def active_requests(receipts: Mapping[Kind, Receipt], run: str, max_keep: timedelta) -> Requests:
    """Return the requests that still apply. `claim` and `lend` last until the next restart, `keep` until its end."""
    times = {
        kind: datetime.fromtimestamp(receipt.time, UTC)
        for kind, receipt in receipts.items()
        if kind == "keep" or receipt.run == run
    }
    # A `keep` that ends too late is ignored. Clamping it would move its end on every probe, so it would never expire.
    latest = clock.now() + max(max_keep, timedelta(days=1)) + timedelta(seconds=_TOLERANCE)
    keep_until = times.get("keep")
    return Requests(times.get("claim"), times.get("lend"), keep_until if keep_until and keep_until <= latest else None)
