import asyncio
import base64
import json

import jsonpatch

from sublet.notebooks.admission.grants import Grants
from sublet.notebooks.admission.webhook import review
from tests.objects import GPU, env_of
from tests.pure.notebooks.build import cache_of, loan, raw_pod


def admitted(pod, record, namespace="team", dry_run=False):
    request = {"uid": "1", "kind": {"kind": "Pod"}, "namespace": namespace, "object": pod, "dryRun": dry_run}
    response = asyncio.run(review(Grants(cache_of(record=record, policies=())), {"request": request}))["response"]
    assert response["allowed"]
    return jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response.get("patch", "W10="))))


def test_a_pod_with_no_loan_of_its_own_is_left_alone():
    record = loan(step="Lent", gpusGranted=0)
    for pod, namespace in ((raw_pod("lab-1"), "team"), (raw_pod(owner=None), "team"), (raw_pod(), "other")):
        assert admitted(pod, record, namespace) == pod


def test_a_grant_of_none_removes_the_gpus_and_hides_the_nodes():
    pod = raw_pod(nodeName=None, metadata={"annotations": {"theirs": "kept"}})
    container = pod["spec"]["containers"][0]
    container["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    container["resources"]["limits"]["cpu"] = "1"
    result = admitted(pod, loan(step="Restarting", gpusGranted=0))
    assert result["spec"]["containers"][0]["resources"] == {"limits": {"cpu": "1", GPU: "0"}, "requests": {GPU: "0"}}
    assert result["spec"]["containers"][0]["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    assert result["metadata"]["annotations"] == {
        "theirs": "kept",
        "sublet.dev/gpus-requested": "2",
        "sublet.dev/gpu-resource": GPU,
    }
    assert result["spec"]["schedulingGates"] == [{"name": "sublet.dev/loan"}]


def test_only_a_dry_run_can_name_its_own_grant():
    def gpus(dry_run):
        pod = raw_pod(nodeName=None, metadata={"annotations": {"sublet.dev/trial-grant": f"{GPU}=1"}})
        result = admitted(pod, loan(step="Lent", gpusGranted=0), dry_run=dry_run)
        return result["spec"]["containers"][0]["resources"]["limits"][GPU]

    assert (gpus(dry_run=True), gpus(dry_run=False)) == ("1", "0")


def test_a_partial_grant_is_shared_among_containers_and_a_pod_at_rest_is_not_gated():
    pod = raw_pod(nodeName=None)
    asking = {"resources": {"limits": {GPU: "2"}}}
    pod["spec"] |= {"initContainers": [{"name": "warm"} | asking]}
    pod["spec"]["containers"].append({"name": "helper"} | asking)
    spec = admitted(pod, loan(step="Lent", gpusGranted=1))["spec"]
    containers = spec["initContainers"] + spec["containers"]
    assert [each["resources"]["limits"].get(GPU) for each in containers] == ["1", "1", "0"]
    assert [env_of(each).get("NVIDIA_VISIBLE_DEVICES") for each in containers] == [None, None, "void"]
    assert "schedulingGates" not in spec


def test_a_pod_that_a_save_waits_for_reopens_its_sessions_unless_its_user_has_set_that_variable():
    record = loan(
        step="Restarting", gpusGranted=0, move={"id": "m", "fromGpus": 2, "toGpus": 0, "statePath": "/h/$(A)"}
    )
    pod = raw_pod(nodeName=None)
    env = env_of(admitted(pod, record)["spec"]["containers"][0])
    assert (env["JUPYTER_CONFIG_PATH"].startswith("/h/$$(A)"), env["NVIDIA_VISIBLE_DEVICES"]) == (True, "void")
    pod["spec"]["containers"][0]["env"] = [{"name": "JUPYTER_CONFIG_PATH", "value": "/mine"}]
    assert env_of(admitted(pod, record)["spec"]["containers"][0])["JUPYTER_CONFIG_PATH"] == "/mine"
