"""What a server's next pod takes from its old one, and what it still gets from the Hub."""

import asyncio
import json
from types import SimpleNamespace

import jsonpatch
import pytest

from sublet.cluster.parsing import read
from sublet.cluster.pinning import pinned
from sublet.cluster.pod import Pod
from sublet.notebooks.admission.grants import Grant
from sublet.notebooks.admission.pod_patch import carry_over_settings, patch_for
from sublet.notebooks.owners import Identity
from sublet.notebooks.owners.jupyterhub import JupyterHubOwner
from tests.objects import GPU, env_of

ZONE = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
IN_ZONE = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ZONE]}}}


def server(image, env, volumes=None, gpus=0, labels=None, **spec):
    """`volumes` maps each mount's path to its volume."""
    container = {
        "name": "notebook",
        "image": image,
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "resources": {side: {GPU: str(gpus)} for side in ("limits", "requests")} if gpus else {},
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in (volumes or {}).items()],
    }
    spec |= {"containers": [container], "volumes": list((volumes or {}).values())}
    return {"metadata": {"name": "jupyter-ada", "namespace": "hub", "labels": labels or {}}, "spec": spec}


def claim(name):
    return {"name": name, "persistentVolumeClaim": {"claimName": name}}


def settings(raw):
    deps = SimpleNamespace(client=SimpleNamespace(get=lambda *_: asyncio.sleep(0, json.loads(json.dumps(raw)))))
    owner = JupyterHubOwner(deps, "hub", Identity("JupyterHub", "ada", server=""))
    return asyncio.run(owner.settings(read(Pod, raw), GPU))


def next_pod(old, new):
    expected, operations = carry_over_settings(new, settings(old))
    assert jsonpatch.apply_patch(new, operations) == expected
    return expected


def test_the_choices_come_from_the_old_pod_and_the_defaults_do_not_return():
    shm = {"name": "shm", "emptyDir": {"medium": "Memory"}}
    old = server(
        "chosen",
        {"DATASET": "flights", "JUPYTERHUB_DEFAULT_URL": "/tree", "TOKENIZERS_PARALLELISM": "false"},
        {"/home": claim("home"), "/data": claim("flights"), "/dev/shm": shm},
        gpus=2,
        labels={"team": "vision"},
        nodeSelector={"gpu": "a100"},
    )
    new = server(
        "default",
        {"DATASET": "iris", "ONLY_BY_DEFAULT": "1"},
        {"/home": claim("home"), "/data": claim("iris")},
        tolerations=[{"key": "cpu-only", "operator": "Exists"}],
        priorityClassName="default",
        priority=10,
    )
    assert next_pod(old, new) == old


def test_credentials_are_not_stored_and_come_from_the_hub():
    def secrets(when):
        names = ("JUPYTERHUB_API_TOKEN", "JPY_API_TOKEN", "JUPYTERHUB_API_URL", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD")
        return dict.fromkeys(names, when) | {"DATABASE": f"postgres://ada:{when}@db/main"}

    old = server("image", secrets("earlier") | {"GONE_TOKEN": "earlier"})
    assert "earlier" not in json.dumps(settings(old))
    new = server("image", secrets("later") | {"NEW_TOKEN": "later"})
    assert next_pod(old, new) == new


def test_what_other_webhooks_added_is_left_for_them_to_add_again():
    old = server("image", {}, {"/vault": {"name": "vault", "emptyDir": {}}}, serviceAccountName="before")
    old["spec"]["containers"].append({"name": "vault-agent"})
    new = server("image", {}, {"/token": {"name": "token", "projected": {}}}, serviceAccountName="now")
    assert next_pod(old, new) == new


@pytest.mark.parametrize("affinity", [{"nodeAffinity": {}}, IN_ZONE])
def test_what_sublet_did_to_a_lenders_pod_is_not_copied(affinity):
    whole = server("image", {"DATASET": "flights"}, {"/home": claim("home")}, gpus=2, affinity=affinity)
    lent = jsonpatch.apply_patch(
        whole, patch_for(whole, read(Pod, whole), Grant(GPU, 2, 0, False, save_path="/home/s"))
    )
    lent["spec"]["affinity"] = pinned(affinity, "node1")
    lent["metadata"]["annotations"]["sublet.dev/pinned-to"] = "node1"
    assert env_of(lent["spec"]["containers"][0]).keys() == {"DATASET", "NVIDIA_VISIBLE_DEVICES", "SUBLET_SAVE"}
    assert next_pod(lent, server("default", {})) == whole
