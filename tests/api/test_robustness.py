"""The operator copes with oversized objects, hung webhooks, and admission rules that change under a queued job.

The CRDs also cannot be deleted while Sublet is installed.
"""

import json
import socket
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from dev.console import DevError
from dev.generate import CRDS
from sublet.runtime.main import every_address
from tests.api.gangs import bound
from tests.objects import job, template, until_job


def limit_range(**limits):
    spec = {"limits": [{"type": "Container"} | limits]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": spec}


@pytest.mark.slow
def test_jobs_past_the_limits_fail_by_field_and_harm_no_other(kubectl, kubelet, operator):
    def create(name, depth):
        text = json.dumps(job(name, template=template(extra="HERE")))
        text = text.replace('"HERE"', '{"a":' * depth + "1" + "}" * depth)
        kubectl(
            "create",
            "--raw",
            f"/apis/sublet.dev/v1alpha1/namespaces/{kubectl.namespace}/gputrainingjobs",
            "-f-",
            stdin=text,
        )

    def message(name):
        return kubectl.wait(f"{name} to fail", lambda: kubectl("get", "gtj", name, "-o=jsonpath={.status.message}"))

    create("watched", 1200)
    assert message("watched") == "spec.template: is nested more than 32 levels deep"
    operator.stop()
    create("listed", 3000)
    kubectl("create", "-f-", stdin=json.dumps(job("long", args=["a"] * 100_000)))
    operator.start()
    kubectl.apply(job())
    bound(kubectl, 1)
    assert message("listed") == "spec.template: is nested more than 32 levels deep"
    assert message("long").startswith("spec.args: takes the spec past 20,000 values")
    kubectl("delete", "gtj", "watched", "listed", "long")


@pytest.mark.parametrize(
    ("limits", "reason"),
    [({"defaultRequest": {"cpu": "9"}}, "DoesNotFit"), ({"default": {"memory": "1Gi"}}, "CreationRefused")],
)
def test_deleting_a_limit_range_frees_the_job_that_it_held(kubectl, kubelet, limits, reason):
    kubectl.apply(limit_range(**limits))
    kubectl.apply(job(resources={"requests": {"memory": "2Gi"}}))
    until_job(kubectl, reason=reason)
    kubectl("delete", "limitrange", "defaults")
    bound(kubectl, 1)


def test_editing_a_runtime_class_frees_the_job_that_it_held(kubectl, kubelet):
    name = kubectl.namespace
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": "runc"}
    kubectl.apply(runtime | {"overhead": {"podFixed": {"cpu": "9"}}})
    kubectl.apply(job(template=template(runtimeClassName=name)))
    until_job(kubectl, reason="DoesNotFit")
    kubectl.apply(runtime | {"overhead": {"podFixed": {"cpu": "1"}}})
    bound(kubectl, 1)
    kubectl("delete", "runtimeclass", name)


@pytest.mark.slow
def test_a_job_starts_beside_namespaces_whose_webhooks_hang(kubectl, new_namespace, kubelet):
    def webhook(namespace, port, group, resource, operation):
        return {
            "name": f"{namespace}.example.com",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": f"https://127.0.0.1:{port}/"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{"operations": [operation], "apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}],
        }

    hooked = [("", "pods", "CREATE")] * 4 + [("sublet.dev", "gputrainingjobs/status", "UPDATE")]
    teams = [new_namespace() for _ in hooked]
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as silent:
        port = silent.getsockname()[1]
        webhooks = [webhook(team.namespace, port, *rule) for team, rule in zip(teams, hooked, strict=True)]
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        kubectl.apply(kind | {"metadata": {"name": "hangs"}, "webhooks": webhooks})
        try:
            for team in teams:
                team.apply(*(job(f"job{index}", image=f"image{index}") for index in range(20)))
            kubectl.apply(job(workers=2, gpusPerWorker=2))
            bound(kubectl, 2)
            until_job(teams[3], "job0", reason="CreationRefused", says="failed calling webhook")
        finally:
            kubectl("delete", "mutatingwebhookconfiguration", "hangs")


def test_the_crds_cannot_be_deleted_while_sublet_is_installed(operator):
    def refusal():
        try:
            operator.kubectl("delete", "--dry-run=server", f"--filename={CRDS}")
        except DevError as error:
            return str(error)

    assert operator.kubectl.wait("the policy to apply", refusal).count("would delete every object of that kind") == 5


@pytest.mark.slow
def test_the_probe_and_the_metrics_are_served_over_ipv6(operator):
    def answers(port, path):
        with suppress(ConnectionError), closing(HTTPConnection("::1", port)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200

    assert [every_address(f"https://{host}:443") for host in ("[fd00::1]", "10.0.0.1")] == ["::", "0.0.0.0"]
    operator.stop()
    ports = f"--health-port={operator.health_port}", f"--metrics-port={operator.metrics_port}"
    command = sys.executable, "-m", "sublet", "operator", f"--kubeconfig={operator.kubeconfig}", "--address=::1"
    with subprocess.Popen([*command, *ports]) as process:
        try:
            operator.kubectl.wait("the probe to be answered", lambda: answers(operator.health_port, "/healthz"))
            assert answers(operator.metrics_port, "/metrics")
        finally:
            process.terminate()
    operator.start()
