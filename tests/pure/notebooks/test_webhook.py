import asyncio
import base64
import json

import jsonpatch

from sublet.hub.pod_settings import settings_of
from sublet.jupyter import CONFIG_FILE, server_config
from sublet.notebooks.admission.grants import Grants
from sublet.notebooks.admission.webhook import review
from sublet.notebooks.owners import Identity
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
        "jupyter.sublet.dev/config": server_config(),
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


def config_files(pod):
    """Returns the files that the kubelet would make from the pod's annotations, by their paths in its container."""
    annotations = {f"metadata.annotations['{key}']": value for key, value in pod["metadata"]["annotations"].items()}
    items = {
        (volume["name"], item["path"]): annotations[item["fieldRef"]["fieldPath"]]
        for volume in pod["spec"]["volumes"]
        for item in volume.get("downwardAPI", {}).get("items", ())
    }
    mounts = pod["spec"]["containers"][0]["volumeMounts"]
    return {each["mountPath"]: items[each["name"], each["subPath"]] for each in mounts if "subPath" in each}


def test_a_pod_that_a_save_waits_for_is_told_of_it_and_keeps_its_own_configuration():
    record = loan(
        step="Restarting", gpusGranted=0, move={"id": "m", "fromGpus": 2, "toGpus": 0, "statePath": "/h/$(A)"}
    )
    pod = raw_pod(nodeName=None)
    pod["spec"]["containers"][0]["env"] = [{"name": "JUPYTER_CONFIG_PATH", "value": "/mine"}]
    result = admitted(pod, record)
    assert env_of(result["spec"]["containers"][0]) == {
        "JUPYTER_CONFIG_PATH": "/mine",
        "NVIDIA_VISIBLE_DEVICES": "void",
        "SUBLET_SAVE": "/h/$$(A)",
    }
    assert config_files(result) == {
        f"{at}/{CONFIG_FILE}": server_config() for at in ("/etc/jupyter", "/etc/xdg/jupyter")
    }
    assert admitted(result, record)["spec"] == result["spec"]


def test_a_restart_with_no_save_and_its_dry_run_get_the_configuration_outside_the_pods_own_volumes():
    pod = raw_pod(nodeName=None)
    pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "theirs", "mountPath": "/etc/jupyter/"}]
    restarted = admitted(pod, loan(step="Restarting", gpusGranted=0))
    assert "SUBLET_SAVE" not in env_of(restarted["spec"]["containers"][0])
    pod["metadata"]["annotations"] = {"sublet.dev/trial-grant": f"{GPU}=0"}
    for result in (restarted, admitted(pod, loan(step="Kept"), dry_run=True)):
        assert set(config_files(result)) == {f"/usr/local/etc/jupyter/{CONFIG_FILE}", f"/etc/xdg/jupyter/{CONFIG_FILE}"}


def test_only_the_server_that_sublet_asks_the_hub_for_gets_the_old_pods_settings():
    labels, annotations = {"component": "singleuser-server"}, {"hub.jupyter.org/username": "ada"}
    old, new = (raw_pod(gpus=n, owner=None, metadata={"labels": labels, "annotations": annotations}) for n in (2, 0))
    old["spec"]["containers"][0]["image"], new["spec"]["containers"][0]["image"] = "chosen", "default"
    identity = Identity("JupyterHub", "ada", server="")

    def started(step, pod=new):
        move = {"fromGpus": 2, "toGpus": 1, "ownerStopped": True, "settings": settings_of(old, "jupyter")}
        record = loan(step=step, gpusGranted=1, move=move)
        record = record.replace(spec=identity.spec(GPU), metadata=record.metadata.replace(name=identity.loan_name))
        (container,) = admitted(pod, record)["spec"]["containers"]
        return container["image"], container["resources"].get("limits")

    assert started("Restarting") == ("chosen", {GPU: "1"})
    assert started("Stopped") == ("default", None)
    assert started("Restarting", new | {"metadata": new["metadata"] | {"name": "other"}}) == ("default", None)
