"""Carry a server's image and options from its old pod to the one that the Hub makes next.

The Hub starts a server again from its stored `user_options`. That does not repeat what `options_from_form` set on the
spawner directly, nor keep a default that has changed since. So the choices are read from the pod itself.

Other webhooks add containers and their volumes to each new pod, and would clash with copies. Those are left out, as are
the pod's service account and security context, which are for the Hub to decide.
"""

import copy
import re

from sublet.api.base import Json

_POD_FIELDS = ("nodeSelector", "affinity", "tolerations", "runtimeClassName", "priorityClassName")
_CONTAINER_FIELDS = ("image", "command", "args", "workingDir", "resources", "envFrom")
# Admission fills in these fields from each class, and does so again after a webhook has changed the pod.
_FROM_CLASS = {"runtimeClassName": ("overhead",), "priorityClassName": ("priority", "preemptionPolicy")}
_DATA_VOLUMES = frozenset({"persistentVolumeClaim", "nfs", "hostPath", "ephemeral", "csi"})
_FROM_THE_HUB = re.compile(r"JUPYTERHUB_(?!ROOT_DIR$|DEFAULT_URL$)")
_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASS|PASSWD|PASSWORD|KEY|CREDENTIAL|AUTH|COOKIE)S?(_|$)", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@")


def settings_of(pod: Json, container_name: str) -> Json:
    """Return what `with_settings` needs. It is stored in a GpuLoan, so it only names variables that may be secret."""
    spec = pod["spec"]
    container = next(each for each in spec["containers"] if each["name"] == container_name)
    mounts, env = _data_mounts(spec, container), container.get("env") or ()
    return {
        "labels": pod["metadata"].get("labels") or {},
        "pod": {field: spec[field] for field in _POD_FIELDS if field in spec},
        "container": {field: container[field] for field in ("name", *_CONTAINER_FIELDS) if field in container},
        "env": [{"name": each["name"], "renewed": True} if _is_renewed(each) else each for each in env],
        "mounts": mounts,
        "volumes": [each for each in spec.get("volumes") or () if any(m["name"] == each["name"] for m in mounts)],
    }


def with_settings(pod: Json, settings: Json) -> Json:
    """Return a copy of a new pod that has the settings of the old one."""
    pod = copy.deepcopy(pod)
    spec = pod["spec"]
    container = next((each for each in spec["containers"] if each["name"] == settings["container"]["name"]), None)
    if container is None:
        return pod
    pod["metadata"]["labels"] = (pod["metadata"].get("labels") or {}) | settings["labels"]
    for name, fields in _FROM_CLASS.items():
        if spec.get(name) != settings["pod"].get(name):
            _replace(spec, fields, {})
    _replace(spec, _POD_FIELDS, settings["pod"])
    _replace(container, _CONTAINER_FIELDS, settings["container"])
    container["env"] = _env(container.get("env") or [], settings["env"])
    _replace_data_volumes(spec, container, settings["mounts"], settings["volumes"])
    return pod


def _replace(target: Json, fields: tuple[str, ...], source: Json) -> None:
    for field in fields:
        target.pop(field, None)
    target.update({field: source[field] for field in fields if field in source})


def _is_renewed(variable: Json) -> bool:
    """Return whether a variable must come from the Hub each time, because it may be a credential or an address."""
    name, value = variable["name"], variable.get("value", "")
    return bool(_FROM_THE_HUB.match(name) or (value and (_SECRET_NAME.search(name) or _PASSWORD_IN_URL.search(value))))


def _env(new: list[Json], old: list[Json]) -> list[Json]:
    """The old order is kept, because a variable can refer to those before it."""
    by_name, old_names = {each["name"]: each for each in new}, {each["name"] for each in old}
    kept = (by_name.get(each["name"]) if each.get("renewed") else each for each in old)
    return [*filter(None, kept), *(each for each in new if each["name"] not in old_names and _is_renewed(each))]


def _data_mounts(spec: Json, container: Json) -> list[Json]:
    data = {volume["name"] for volume in spec.get("volumes") or () if not _DATA_VOLUMES.isdisjoint(volume)}
    return [m for m in container.get("volumeMounts") or () if m["name"] in data or m["mountPath"] == "/dev/shm"]


def _replace_data_volumes(spec: Json, container: Json, mounts: list[Json], volumes: list[Json]) -> None:
    dropped, taken = _data_mounts(spec, container), {mount["mountPath"] for mount in mounts}
    others = [m for m in container.get("volumeMounts") or () if m not in dropped and m["mountPath"] not in taken]
    container["volumeMounts"] = [*mounts, *others]
    containers = [*spec["containers"], *(spec.get("initContainers") or ())]
    unused = {mount["name"] for mount in dropped} - {m["name"] for c in containers for m in c.get("volumeMounts") or ()}
    replaced = unused | {volume["name"] for volume in volumes}
    spec["volumes"] = [*volumes, *(each for each in spec.get("volumes") or () if each["name"] not in replaced)]
