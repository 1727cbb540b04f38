"""rapids-aggregate against a broker in this process, over Kafka's real protocol on loopback."""

import gzip
import json
import random
import signal
import socket
from collections import Counter, defaultdict

import pyarrow.parquet as pq
import pytest
from confluent_kafka import Producer

from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.output import WorkloadError
from sublet_workloads.rapids_aggregate.records import Fields, RejectedRecord, ValidRecord

FIELDS = ("--group-by", "shop", "--value", "price")
BAD = {
    b"{broken": "not JSON",
    b"\xff\xfe\xfd": "not JSON",
    b"[" * 5000: "not JSON",
    b"": "empty",
    b"7": "not an object",
    b'{"price": 1}': "no shop",
    b'{"shop": "a", "price": null}': "no price",
    b'{"shop": ["a"], "price": 1}': "shop is neither text nor a whole number",
    b'{"shop": "\\ud800", "price": 1}': "shop is not valid Unicode",
    b'{"shop": "a", "price": "1"}': "price is not a number",
    b'{"shop": "a", "price": true}': "price is not a number",
    b'{"shop": "a", "price": NaN}': "price is out of range",
    b'{"shop": "a", "price": 1' + b"0" * 400 + b"}": "price is out of range",
}


class Sales:
    """A topic, with its totals kept in plain Python as it is filled."""

    def __init__(self, output):
        self.producer = Producer({"test.mock.num.brokers": 2, "enable.idempotence": True})
        broker = next(iter(self.producer.list_topics("sales", timeout=60).brokers.values()))
        self.output, self.random = output, random.Random(0)
        self.arguments = ("--brokers", f"{broker.host}:{broker.port}", "--topic", "sales", "--output", output, *FIELDS)
        self.prices, self.bad, self.sent = defaultdict(list), [], Counter()

    def send(self, count):
        for _ in range(count):
            partition = self.random.randrange(4)
            if self.random.random() < 0.1:
                body = self.random.choice(list(BAD))
                self.bad.append(("sales", partition, self.sent[partition], BAD[body], body))
            else:
                # Quarters, so that sums are exact in any order.
                shop, price = f"café {self.random.randrange(20)}", self.random.randrange(-400, 4000) / 4
                self.prices[shop].append(price)
                body = json.dumps({"shop": shop, "price": price}).encode()
            self.producer.produce("sales", body or None, partition=partition)
            self.sent[partition] += 1
        assert self.producer.flush(60) == 0

    def verify(self, result):
        expected = [(k, len(v), sum(v), min(v), max(v), sum(v) / len(v)) for k, v in sorted(self.prices.items())]
        assert rows(self.output / "totals.parquet") == expected
        assert sorted(rows(self.output / "rejected")) == sorted(self.bad)
        assert (result["records"], result["badRecords"]) == (self.sent.total() - len(self.bad), len(self.bad))


def rows(path):
    return [tuple(row.values()) for row in pq.read_table(path).to_pylist()]


@pytest.fixture
def sales(tmp_path):
    return Sales(tmp_path / "output")


def test_totals_survive_a_kill_in_mid_stream_and_then_a_sigterm(run, interrupt, sales):
    following = ("rapids_aggregate", *sales.arguments, "--follow", "--batch-size", 20, "--checkpoint-seconds", 0.01)
    sales.send(3000)
    assert interrupt(*following, after="committed", signal=signal.SIGKILL) == -signal.SIGKILL
    sales.send(1000)
    assert interrupt(*following, after="committed", signal=signal.SIGTERM) == 143
    sales.send(1000)
    result = run("rapids_aggregate", *sales.arguments)
    assert 0 < result["resumedAfterRecords"] <= 4000
    sales.verify(result)

    again = run("rapids_aggregate", *sales.arguments)
    assert again["resumedAfterRecords"] == 5000
    sales.verify(again)


def test_sigterm_commits_without_waiting_for_the_interval(run, interrupt, sales):
    sales.send(100)
    run("rapids_aggregate", *sales.arguments)
    sales.send(100)
    before = (sales.output / "totals.parquet").stat().st_ino
    following = ("rapids_aggregate", *sales.arguments, "--follow", "--checkpoint-seconds", 3600)
    assert interrupt(*following, after="resuming", signal=signal.SIGTERM) == 143
    assert (sales.output / "totals.parquet").stat().st_ino != before
    sales.verify(run("rapids_aggregate", *sales.arguments))


def test_a_crash_between_the_two_files_of_a_commit_sets_nothing_aside_twice(run, sales, monkeypatch):
    write = Volume.write

    def all_but_the_totals(volume, name, content):
        if name == "totals.parquet":
            raise RuntimeError("crash")
        write(volume, name, content)

    sales.send(300)
    with monkeypatch.context() as patch:
        patch.setattr(Volume, "write", all_but_the_totals)
        with pytest.raises(RuntimeError, match="crash"):
            run("rapids_aggregate", *sales.arguments)
    assert rows(sales.output / "rejected")
    sales.verify(run("rapids_aggregate", *sales.arguments))


def test_totals_are_not_continued_with_other_fields_another_stream_or_a_damaged_file(run, sales):
    sales.send(100)
    run("rapids_aggregate", *sales.arguments)
    with pytest.raises(WorkloadError, match="totals 'price' by 'shop' from Kafka, not 'tax' by 'shop'"):
        run("rapids_aggregate", *sales.arguments, "--value", "tax")
    made_again = Sales(sales.output)
    with pytest.raises(WorkloadError, match="but Kafka holds 0 to 0"):
        run("rapids_aggregate", *made_again.arguments)
    (sales.output / "totals.parquet").write_text("damaged")
    with pytest.raises(WorkloadError, match="is damaged"):
        run("rapids_aggregate", *sales.arguments)


def test_a_broker_that_does_not_answer_is_an_error(run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(WorkloadError, match=f"cannot read from Kafka at {address}"):
            run("rapids_aggregate", "--brokers", address, "--topic", "t", "--timeout-seconds", 1, "--output", tmp_path)


def test_the_kafka_config_reaches_the_client(run, sales, tmp_path):
    (file := tmp_path / "kafka.properties").write_text("# ours\nclient.id = mine\nno.such.setting=1\n")
    with pytest.raises(WorkloadError, match=r"no\.such\.setting"):
        run("rapids_aggregate", *sales.arguments, "--kafka-config", file)


@pytest.mark.parametrize("body", [b'[{"k": 1, "v": 2}, 3]', b'{"k": 1, "v": 2}\r\n\n3\n'])
def test_a_message_may_hold_several_records(body):
    assert list(Fields("k", "v").parse(body)) == [ValidRecord("1", 2.0), RejectedRecord("not an object", b"3")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("excel.CSV", '\ufeffshop, price\r\n007,1.5\r\n"a,b",2\r\n007,2.5\r\nc,cheap\r\nc,1,000\r\n,\r\n'.encode()),
        (
            "lines.jsonl.gz",
            gzip.compress(
                b'{"shop":"007","price":1.5}\n\n{"shop":"a,b","price":2}\n{"shop":"007","price":2.5}\n{\n{}\n'
            ),
        ),
    ],
    ids=["csv", "jsonl"],
)
def test_a_file_of_the_users_goes_through_the_built_in_broker(run, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    arguments = ("rapids_aggregate", "--data", tmp_path / name, "--output", tmp_path, *FIELDS)
    assert run(*arguments)["badRecords"] == 2
    assert run(*arguments)["resumedAfterRecords"] == 5
    assert rows(tmp_path / "totals.parquet") == [("007", 2, 4, 1.5, 2.5, 2), ("a,b", 1, 2, 2, 2, 2)]


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("absent.csv", None, "No such file"),
        ("sales.xlsx", b"PK", "must end in .csv or .jsonl"),
        ("sales.csv", b"shop;price\na;1\n", r"no column 'shop'. Set --group-by to one of \['shop;price'\]"),
        ("sales.csv", b"shop,price\ncaf\xe9,1\n", "cannot read .* 'utf-8'"),
        ("sales.csv", b"shop,price\n", "has no records"),
        ("sales.csv.gz", b"shop,price\n", "Not a gzipped file"),
        ("sales.jsonl", b'{"shop": "a", "cost": 1}\n', r"all 1 records are bad \(the first: no price\)"),
    ],
)
def test_data_that_cannot_be_used_is_explained(run, tmp_path, name, content, says):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(WorkloadError, match=says):
        run("rapids_aggregate", "--data", tmp_path / name, "--output", tmp_path, *FIELDS)
