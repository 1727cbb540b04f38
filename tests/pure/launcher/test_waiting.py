import signal

import pytest

from .pods import eventually, free_port

PAIR = {"worker": 1, "workers": 2, "host_pattern": "worker-{}-1.job"}


def test_training_starts_once_a_late_rank_0_resolves(node, dns):
    node.write("worker-1-1.job", "")
    worker = node.start(node.script("mark('ran', os.environ['MASTER_ADDR'])"), dns, **PAIR)
    eventually(lambda: "Waiting for worker-0-1.job to resolve" in worker.stderr)
    assert not node.has("ran")
    node.write("worker-0-1.job", "")
    assert worker.wait() == 0
    assert node.read("ran") == "worker-0-1.job"


def test_the_wait_is_bounded_and_names_who_is_missing(node, dns):
    node.write("worker-0-1.job", "")
    worker = node.run(["true"], dns, wait_seconds=1, **PAIR)
    assert worker.exit_code == 1
    assert "Gave up after 1 s of waiting for worker-1-1.job to resolve" in worker.report["failure"]["output"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_wait_even_in_a_stuck_lookup(node, dns, number):
    worker = node.start(["true"], {**dns, "SUBLET_REPORT_PORT": free_port()}, workers=2, host_pattern="stuck-{}")
    eventually(worker.served_report)
    worker.signal(number)
    assert worker.wait() == worker.report["failure"]["exitCode"] == 128 + number
