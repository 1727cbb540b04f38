"""A real Prometheus scrapes the operator, and answers every query of the Grafana dashboard and the alerts."""

import json
import re
from types import SimpleNamespace

import pytest
import yaml

from dev.paths import CHART, ROOT
from tests.api.gangs import bound, running
from tests.api.notebooks import owner, until_listed
from tests.objects import job, pod, priority_class, quota, until_job
from tests.prometheus import Exporter, PrometheusServer


@pytest.fixture
def prometheus(operator, tmp_path):
    target = SimpleNamespace(address=f"127.0.0.1:{operator.metrics_port}", target_labels={})
    with PrometheusServer(tmp_path, target) as server:
        yield server


def values(prometheus, query, label="state"):
    return {each["metric"].get(label): float(each["value"][1]) for each in prometheus.query(query)}


def test_the_metrics_tell_the_story_and_every_query_has_an_answer(kubectl, lab, prometheus, set_policy):
    def until(query, expected, label="state"):
        kubectl.wait(f"{query} to be {expected}", lambda: values(prometheus, query, label) == expected, 60)

    def grown(counter):
        return kubectl.wait(f"{counter} to grow", lambda: prometheus.query(f"sum(increase({counter}[5m])) > 0"), 60)

    set_policy({"minRunTime": "0s"})
    kubectl.apply(quota(idleAfter="2s", state="Discard", reclaim="Never"), owner(server=lab.server))
    until_listed(kubectl, "Idle")
    kubectl.apply(pod("foreign", {"nvidia.com/gpu": 1}))
    until("sublet_gpus > 0", {"notebook_idle": 2, "other": 1, "free": 1})
    kubectl("delete", "pod", "foreign")

    kubectl.apply(quota(idleAfter="2s", state="Discard"), job(workers=2, gpusPerWorker=2, preemptible=True))
    until_job(kubectl, phase="Running")
    until("sublet_gpus > 0", {"training": 4})
    until("sublet_lent_gpus", {"nvidia.com/gpu": 2}, "resource")
    kubectl.apply(priority_class("metrics-urgent", 10), job("urgent", priorityClassName="metrics-urgent"))
    kubectl.apply(job("odd", gpuResource="example.com/chosen-by-a-user"))
    bound(kubectl, 1, "urgent")
    until('sublet_queued_jobs{reason="DoesNotFit"}', {"DoesNotFit": 1}, "reason")
    for counter in ("loans_total", "preemptions_total", "lent_gpu_hours_total", "queue_wait_seconds_count"):
        grown(f"sublet_{counter}")

    for panel in json.loads((CHART / "files/grafana.json").read_text())["panels"]:
        for target in panel["targets"]:
            answer = prometheus.query(re.sub(r"\$__\w+", "5m", target["expr"]))
            assert answer, f"{panel['title']} is empty"
            assert "NaN" not in [each["value"][1] for each in answer], panel["title"]
    series = prometheus.query('{__name__=~"sublet_.*"}')
    # sublet_gpu_metrics_up is not served in this test. The next test checks it.
    served = {each["metric"]["__name__"] for each in series} | {"sublet_gpu_metrics_up"}
    for rule in yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]:
        assert set(re.findall(r"sublet_\w+", rule["expr"])) <= served
    labels = json.dumps([each["metric"] for each in series])
    assert [name for name in (kubectl.namespace, "chosen-by-a-user", "lab-0", "urgent") if name in labels] == []
    documented = (ROOT / "docs/admins/monitoring.md").read_text()
    assert {
        name
        for name in served
        if not name.endswith(("_created", "_bucket", "_sum", "_count")) and name not in documented
    } == set()


@pytest.mark.slow
def test_the_operator_says_whether_it_gets_gpu_metrics(kubectl, operator, tmp_path):
    target = SimpleNamespace(address=f"127.0.0.1:{operator.metrics_port}", target_labels={})
    with Exporter() as exporter, PrometheusServer(tmp_path, exporter, target) as prometheus:
        try:
            operator.reconfigure(prometheus={"url": prometheus.url})
            down = kubectl.wait("its verdict", lambda: values(prometheus, "sublet_gpu_metrics_up", "problem"))
            assert down == {"Prometheus has no DCGM metrics; check that it scrapes dcgm-exporter": 0}
            exporter.set("team", "lab", 50)
            kubectl.wait("a better one", lambda: prometheus.query("sublet_gpu_metrics_up == 1"))
        finally:
            operator.reconfigure()


@pytest.mark.slow
def test_the_log_can_be_json(kubectl, kubelet, operator):
    operator.stop()
    start, operator.flags = operator.log.stat().st_size, {"log-format": "json"}
    try:
        operator.start()
        kubectl.apply(job())
        running(kubectl, kubelet, 1)
    finally:
        operator.stop()
        written, operator.flags = operator.log.read_bytes()[start:], {}
        operator.start()
    wanted = {"level": "info", "namespace": kubectl.namespace, "name": "train", "reason": "Admitted"}
    assert any(wanted.items() <= entry.items() for entry in [json.loads(line) for line in written.splitlines()])
