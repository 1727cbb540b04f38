"""Objects past the limits, admission rules that change under a queued job, and the guard on the CRDs."""

import json

import pytest

from dev.console import DevError
from dev.generate import CRDS
from tests.api.gangs import bound
from tests.objects import job, template, until_job


def limit_range(**limits):
    spec = {"limits": [{"type": "Container"} | limits]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": spec}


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


def test_the_crds_cannot_be_deleted_while_sublet_is_installed(operator):
    def refusal():
        try:
            operator.kubectl("delete", "--dry-run=server", f"--filename={CRDS}")
        except DevError as error:
            return str(error)

    assert operator.kubectl.wait("the policy to apply", refusal).count("would delete every object of that kind") == 4
