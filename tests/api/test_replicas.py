"""Leader election between two replicas of the operator that share one Lease."""

import base64
import signal
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import pytest
import requests

from dev.operator_process import Operator
from tests.api.gangs import bound, running
from tests.objects import job, until_job


@pytest.fixture
def pair(plane, operator, kubectl, tmp_path):
    """Yields two running operators, with the leader first."""
    operator.stop()
    second = Operator(plane, tmp_path, install=False)
    operator.flags = second.flags = {"lease": "sublet-system/sublet"}
    try:
        operator.start()
        kubectl.wait("a leader", lambda: operator.metric("sublet_leader"))
        second.start()
        yield operator, second
    finally:
        for each in (operator, second):
            each.kill()
        operator.kubectl("delete", "lease", "sublet")
        operator.flags = {}
        operator.start()
    assert "Traceback" not in second.log.read_text()


def holder(operator):
    return operator.kubectl.get("lease", "sublet")["spec"]


def test_one_acts_both_serve_the_webhook_and_a_clean_stop_hands_over(pair, kubectl, kubelet, tmp_path):
    first, second = pair
    config = first.kubectl.get("mutatingwebhookconfiguration", "sublet")["webhooks"][0]["clientConfig"]
    (authority := tmp_path / "bundle.pem").write_bytes(base64.b64decode(config["caBundle"]))
    path = urlsplit(config["url"]).path
    review = {"request": {"uid": "1", "kind": {"kind": "GpuLoan"}, "dryRun": True}}
    with requests.Session() as session:
        session.trust_env = False
        for each in pair:
            url = f"https://127.0.0.1:{each.webhook_port}{path}"
            answer = session.post(url, json=review, verify=authority)
            assert answer.json()["response"]["patch"]
    kubectl.apply(job("before"))
    running(kubectl, kubelet, 1, "before")
    assert second.metric('sublet_api_requests_total{method="POST"}') == second.metric("sublet_gpus") == 0

    assert first.stop() == 0
    assert not holder(first).get("holderIdentity", "").endswith(f"_{first.process.pid}")
    kubectl.apply(job("after"))
    bound(kubectl, 1, "after")
    assert until_job(kubectl, "before", phase="Running")["restarts"] == 0


@pytest.mark.slow
def test_a_leader_that_is_frozen_past_its_lease_is_replaced_and_wakes_without_acting(pair, kubectl, kubelet):
    first, second = pair

    def writes():
        return [first.metric(f'sublet_api_requests_total{{method="{verb}"}}') for verb in ("POST", "DELETE")]

    before = writes()
    first.process.send_signal(signal.SIGSTOP)
    last = holder(first)
    kubectl.apply(job(workers=2))
    running(kubectl, kubelet, 2)
    # The Lease's own timestamps time the takeover, so that the result does not depend on this machine's speed.
    taken = datetime.fromisoformat(holder(first)["acquireTime"]) - datetime.fromisoformat(last["renewTime"])
    assert taken >= timedelta(seconds=last["leaseDurationSeconds"])
    print(f"taken over {taken.total_seconds():.1f} s after the last renewal")

    first.process.send_signal(signal.SIGCONT)
    kubectl.wait("it to notice", lambda: "has stopped acting" in first.log.read_text())
    kubectl.apply(job("next"))
    bound(kubectl, 1, "next")
    assert (writes(), first.metric("sublet_leader"), second.metric("sublet_leader")) == (before, 0, 1)
    assert until_job(kubectl, phase="Running")["attempt"] == 1

    second.stop()
    kubectl.apply(job("last"))
    bound(kubectl, 1, "last")  # The first operator has become the leader again.
