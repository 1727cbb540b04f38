"""Turn what a user has typed with `%sublet` into requests that are dated by the operator's clock.

The magic gives each request an id and no time. Sublet records in the mailbox when it first saw each id, and in which
run of the server. So a request keeps its date when the operator restarts, and a restart of the notebook answers it.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from sublet import clock
from sublet.jupyter.api import Api
from sublet.jupyter.model import Requests

_LEEWAY = 300  # seconds

Seconds = Annotated[float, Field(ge=0, le=1e11)]
Kind = Literal["claim", "lend", "keep"]


class Forgiving(BaseModel):
    """The user can edit these files. A part that makes no sense is absent, and spoils nothing else."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_absent(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(value)
        except ValidationError:
            return None


class _Request(BaseModel):
    id: str = Field(max_length=64)
    seconds: float = Field(0, ge=0, le=1e10)
    """How long to keep the GPUs."""


class Typed(Forgiving):
    """The numbers are from the magic's first version, which wrote Unix times by the notebook's clock."""

    claim: _Request | Seconds | None = None
    lend: _Request | Seconds | None = None
    keep: _Request | None = None
    keep_until: Seconds | None = None


class Receipt(BaseModel):
    id: str
    time: Seconds
    """When the request was first seen; for `keep`, when it ends."""
    run: str | None = None
    """The run of the server that it was made in. None for one that is over."""


async def receive(
    api: Api, typed: Typed, earlier: Mapping[Kind, Receipt] | None, run: str | None
) -> dict[Kind, Receipt]:
    """A receipt for each request. `earlier` is None if the receipts are lost, and old requests would look new."""
    now, server_time = clock.now().timestamp(), api.server_time().timestamp()
    receipts: dict[Kind, Receipt] = {}
    asked: dict[Kind, _Request | float | None] = {
        "claim": typed.claim,
        "lend": typed.lend,
        "keep": typed.keep_until or typed.keep,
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
            current = (await api.started()).timestamp() <= request <= server_time + _LEEWAY
            receipts[kind] = Receipt(id=request_id, time=now, run=run if current else None)
    return receipts


def standing(receipts: Mapping[Kind, Receipt], run: str, max_keep: timedelta) -> Requests:
    """A claim or an offer stands until the notebook restarts, and a pin until its end."""
    times = {
        kind: datetime.fromtimestamp(receipt.time, UTC)
        for kind, receipt in receipts.items()
        if kind == "keep" or receipt.run == run
    }
    # Clamping would give a time that moves on every probe: a request that never ends.
    latest = clock.now() + max(max_keep, timedelta(days=1)) + timedelta(seconds=_LEEWAY)
    keep_until = times.get("keep")
    return Requests(times.get("claim"), times.get("lend"), keep_until if keep_until and keep_until <= latest else None)
