"""The Nuclio handler, called by nuclio-sdk's test platform."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import nuclio_sdk.test
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from nuclio_sdk import Event, TriggerInfo

from sublet_workloads.rapids_aggregate import backlog, handler, store


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    for name, value in {"OUTPUT": tmp_path, "GROUP_BY": "shop", "VALUE": "price"}.items():
        monkeypatch.setenv(f"AGGREGATE_{name}", str(value))


def call(event):
    """With a new context each time, so the totals are remembered only on disk."""
    return nuclio_sdk.test.Platform().call_handler(handler, event)


def sale(offset, price, partition=0):
    body = json.dumps({"shop": "a", "price": price}).encode()
    place = {"topic": "sales", "shard_id": partition, "offset": offset}
    return Event(body=body, trigger=TriggerInfo("kafka-cluster", "sales"), _id=f"event-{offset}", **place)


def sums(folder):
    return pd.read_parquet(folder / "totals.parquet").set_index("key")["sum"].to_dict()


def test_a_kafka_event_that_is_delivered_again_counts_once(tmp_path):
    for event in sale(0, 1), sale(1, "free"), sale(0, 10, partition=1), sale(0, 1), sale(1, "free"):
        response = call(event)
    assert (response.status_code, response.body) == (200, {"records": 2, "badRecords": 1, "groups": 1})
    assert sums(tmp_path) == {"a": 11}
    rejected = pd.read_parquet(tmp_path / "rejected")
    assert rejected[["offset", "reason"]].values.tolist() == [[1, "price is not a number"]]


def test_an_event_as_the_processor_sends_it_is_the_same_event(tmp_path):
    """Nuclio's default deserialiser leaves strings as bytes, and decodes a JSON body."""
    unused = "fields headers id method path size url num_shards type type_version version"
    wire = dict.fromkeys(unused.encode().split()) | {
        b"body": sale(7, 2).body,
        b"content_type": b"application/json",
        b"trigger": {b"kind": b"kafka-cluster", b"name": b"sales"},
        b"timestamp": 0,
        b"topic": b"sales",
        b"shard_id": 0,
        b"offset": 7,
    }
    assert call(Event.deserialize(wire)).body["records"] == 1
    assert call(sale(7, 2)).body["records"] == 1
    assert sums(tmp_path) == {"a": 2}


def test_a_batch_gets_an_answer_for_each_event(tmp_path):
    assert [each.event_id for each in call([sale(0, 1), sale(1, 2)])] == ["event-0", "event-1"]
    assert sums(tmp_path) == {"a": 3}


def test_http_events_have_no_offsets_so_each_one_counts(tmp_path):
    record = {"shop": "b", "price": 2}
    for body in record, record, [record, record], f"{json.dumps(record)}\n{json.dumps(record)}", None:
        response = call(Event(body=body, trigger=TriggerInfo("http")))
    assert response.body == {"records": 6, "badRecords": 1, "groups": 1}
    assert sums(tmp_path) == {"b": 12}


def test_workers_that_share_a_folder_lose_nothing(tmp_path):
    with ThreadPoolExecutor(3) as workers:
        list(workers.map(lambda partition: [call(sale(offset, 1, partition)) for offset in range(8)], range(3)))
    assert sums(tmp_path) == {"a": 24}


def test_a_problem_fails_the_call_and_not_the_worker(tmp_path, monkeypatch):
    (tmp_path / "totals.parquet").write_text("damaged")
    with pytest.raises(RuntimeError, match="is damaged"):
        call(sale(0, 1))
    monkeypatch.delenv("AGGREGATE_OUTPUT")
    with pytest.raises(RuntimeError, match="set AGGREGATE_OUTPUT"):
        call(sale(0, 1))


@contextmanager
def unwritable(folder):
    (folder / "totals.parquet.partial").mkdir()
    yield
    (folder / "totals.parquet.partial").rmdir()


def fail(event):
    with pytest.raises(RuntimeError, match="cannot write"):
        call(event)


def test_a_failed_calls_records_count_once_whether_or_not_they_are_delivered_again(tmp_path):
    call(sale(0, 1))
    with unwritable(tmp_path):
        fail(sale(1, 10))
        fail([sale(2, 100), sale(3, "free")])
    assert call(sale(4, 1000)).body == {"records": 4, "badRecords": 1, "groups": 1}
    call([sale(1, 10), sale(3, "free")])
    assert sums(tmp_path) == {"a": 1111}
    assert pd.read_parquet(tmp_path / "rejected")["offset"].tolist() == [3]


def test_a_failed_calls_records_are_written_although_no_event_follows(tmp_path):
    with unwritable(tmp_path):
        fail(sale(0, 1))
    deadline = time.monotonic() + 60
    while not (tmp_path / "totals.parquet").exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert sums(tmp_path) == {"a": 1}


def test_a_failed_request_is_left_to_its_sender(tmp_path):
    request = Event(body={"shop": "a", "price": 1}, trigger=TriggerInfo("http"))
    with unwritable(tmp_path):
        fail(request)
    assert call(request).body["records"] == 1


def test_with_a_full_backlog_a_call_ends_only_once_its_records_are_written(tmp_path, monkeypatch):
    def fails_once(totals_store):
        monkeypatch.setattr(store.TotalsStore, "commit", commit)
        raise RuntimeError("cannot write")

    commit = store.TotalsStore.commit
    monkeypatch.setattr(store.TotalsStore, "commit", fails_once)
    monkeypatch.setattr(backlog, "MAX_BYTES", 0)
    fail(sale(0, 1))
    assert sums(tmp_path) == {"a": 1}


def test_events_count_once_in_any_order(tmp_path):
    offsets = 2 * list(range(5, 25))
    random.Random(0).shuffle(offsets)
    for offset in offsets:
        call(sale(offset, 2**offset))
    assert sums(tmp_path) == {"a": 2**25 - 2**5}


def test_only_the_newest_gaps_are_remembered(tmp_path):
    last = 2 * (store.MAX_GAPS + 1)
    call([sale(offset, 0) for offset in range(0, last + 1, 2)])
    call([sale(1, 1), sale(3, 10), sale(last - 1, 100)])
    assert sums(tmp_path) == {"a": 110}


def test_totals_that_were_written_without_gaps_still_open(tmp_path):
    progress = {"settings": "'price' by 'shop' from Kafka", "offsets": {"sales/0": 2}, "records": 2}
    progress |= {"bad_records": 0, "rejected_files": 0, "first_problem": ""}
    table = pa.table({"key": ["a"], "count": [2], "sum": [3.0], "min": [1.0], "max": [2.0], "mean": [1.5]})
    pq.write_table(table.replace_schema_metadata({"sublet": json.dumps(progress)}), tmp_path / "totals.parquet")
    assert call([sale(1, 2), sale(3, 10), sale(2, 100)])[0].body["records"] == 4
    assert sums(tmp_path) == {"a": 113}
