"""The same aggregation as a Nuclio function. Its settings are environment variables."""

import json
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from nuclio_sdk import Context, Event, Response

from sublet_workloads.common.output import WorkloadError
from sublet_workloads.data import flights
from sublet_workloads.rapids import engines
from sublet_workloads.rapids.engines import Engine
from sublet_workloads.rapids_aggregate import store
from sublet_workloads.rapids_aggregate.backlog import Backlog
from sublet_workloads.rapids_aggregate.records import Fields, Message


def init_context(context: Context) -> None:
    if not os.environ.get("AGGREGATE_OUTPUT"):
        raise RuntimeError("set AGGREGATE_OUTPUT to a folder on a persistent volume")
    context.user_data.output = Path(os.environ["AGGREGATE_OUTPUT"])
    context.user_data.fields = Fields(
        os.environ.get("AGGREGATE_GROUP_BY", flights.GROUP_BY),
        os.environ.get("AGGREGATE_VALUE", flights.VALUE),
    )
    context.user_data.engine = engines.best()
    context.logger.info(f"aggregating with {context.user_data.engine}")


def handler(context: Context, event: Event | list[Event]) -> Response | list[Response]:
    """Count an event, or a batch of them, and respond once the totals are on disk. A Kafka event counts only once."""
    # Nuclio does not call `init_context` if the user's module imports only `handler`.
    if not hasattr(context.user_data, "engine"):
        init_context(context)
    state, events = context.user_data, event if isinstance(event, list) else [event]
    try:
        totals_store = _backlog(state.output, state.fields, state.engine).write([_message(each) for each in events])
    except WorkloadError as error:  # This is a SystemExit, which would end Nuclio's worker.
        raise RuntimeError(str(error)) from error
    body = {
        "records": totals_store.progress.records,
        "badRecords": totals_store.progress.bad_records,
        "groups": len(totals_store.totals),
    }
    responses = [Response(body=body, content_type="application/json", event_id=each.id) for each in events]
    return responses if isinstance(event, list) else responses[0]


@cache
def _backlog(output: Path, fields: Fields, engine: Engine) -> Backlog:
    def commit(messages: Sequence[Message]) -> store.TotalsStore:
        # Open the store for each call, because the function's other workers and replicas write to it too.
        with store.opened(output, fields, store.KAFKA, engine) as totals_store:
            totals_store.add(messages, in_order=False)
            totals_store.commit()
        return totals_store

    return Backlog(commit)


def _message(event: Event) -> Message:
    body = b"" if event.body is None else event.body
    if not isinstance(body, bytes):  # Nuclio decodes a body whose content type is JSON.
        body = (body if isinstance(body, str) else json.dumps(body)).encode(errors="backslashreplace")
    if "kafka" not in _text(event.trigger.kind):
        return Message(body)
    return Message(body, _text(event.topic or event.path), event.shard_id, event.offset)


def _text(value: bytes | str) -> str:
    """Decode one of an event's strings, which Nuclio's raw deserialiser leaves as bytes."""
    return value.decode() if isinstance(value, bytes) else value
