"""Applies a grant to a new pod, as a JSON Patch. The owner's template is never touched."""

from pathlib import PurePosixPath

from sublet.api import names
from sublet.api.base import Json
from sublet.cluster.pod import Pod
from sublet.hub.pod_settings import with_settings
from sublet.jupyter import CONFIG_FILE, revival_environment, server_config
from sublet.notebooks.activity.endpoint import jupyter_container
from sublet.notebooks.admission.grants import Grant
from sublet.notebooks.consolidation import protection
from sublet.snapshot.requirements import amounts

_OURS = (names.REQUESTED_ANNOTATION, names.RESOURCE_ANNOTATION, names.ADMISSION_UID_ANNOTATION, names.PINNED_ANNOTATION)
_REQUESTS = (names.CLAIM_ANNOTATION, names.LEND_ANNOTATION)
_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
# The cache keeps every annotation with the prefix `sublet.dev/`, so this long one has another.
CONFIG_ANNOTATION = f"jupyter.{names.GROUP}/config"
_CONFIG_VOLUME = "sublet-jupyter-config"
# Jupyter searches the first group of folders or, if JUPYTER_PLATFORM_DIRS is set, the second.
_CONFIG_FOLDERS = (("/etc/jupyter", "/usr/local/etc/jupyter"), ("/etc/xdg/jupyter",))


def patch_for(raw: Json, pod: Pod, grant: Grant) -> list[Json]:
    given = raw["metadata"].get("annotations") or {}
    # A manifest that was copied from a running pod may carry Sublet's annotations. A claim or lend annotation in the
    # template is dropped during a restart, or it would ask for another restart each time.
    dropped = _OURS + _REQUESTS if grant.expected else _OURS
    annotations = {key: value for key, value in given.items() if key not in dropped}
    operations: list[Json] = []
    if grant.gpus < grant.requested:
        annotations |= {names.REQUESTED_ANNOTATION: str(grant.requested), names.RESOURCE_ANNOTATION: grant.resource}
        operations += _shrink(raw["spec"], grant.resource, grant.gpus)
    # The dry run before a restart gets the mount too, so that a policy which forbids it is found in time.
    if grant.save_path or grant.expected or names.TRIAL_ANNOTATION in given:
        index = pod.spec.containers.index(jupyter_container(pod))
        annotations[CONFIG_ANNOTATION] = server_config()
        operations += _mount_server_config(raw["spec"], index)
        operations += _name_save(raw["spec"], index, grant.save_path, operations) if grant.save_path else []
    if grant.has_quota:
        annotations |= protection(annotations)
    if grant.admission_uid:
        annotations[names.ADMISSION_UID_ANNOTATION] = grant.admission_uid
    if annotations != given:
        operations.append(_add("/metadata/annotations", annotations))
    gates = raw["spec"].get("schedulingGates") or []
    if grant.gate and {"name": names.SCHEDULING_GATE} not in gates:
        operations.append(_add("/spec/schedulingGates", [*gates, {"name": names.SCHEDULING_GATE}]))
    return operations


def carry_over_settings(raw: Json, settings: Json | None) -> tuple[Json, list[Json]]:
    """Gives a new pod the `Owner.settings` of the one that it replaces. Returns that pod, and the patch to make it."""
    if not settings:
        return raw, []
    raw = with_settings(raw, settings)
    return raw, [_add("/metadata/labels", raw["metadata"]["labels"]), _add("/spec", raw["spec"])]


def _shrink(spec: Json, resource: str, granted: int) -> list[Json]:
    operations, left = [], granted
    for kind in ("containers", "initContainers"):
        for index, container in enumerate(spec.get(kind) or ()):
            resources = container.get("resources") or {}
            asked = amounts({resource: str((resources.get("limits") or {}).get(resource, 0))})[resource]
            if not asked:
                continue
            runs_alone = kind == "initContainers" and container.get("restartPolicy") != "Always"
            gets = min(asked, granted if runs_alone else left)
            left -= 0 if runs_alone else gets
            operations.append(_add(f"/spec/{kind}/{index}/resources", _with_amount(resources, resource, gets)))
            if not gets:
                # CUDA images set this to "all", which shows a container with no GPUs every GPU on the node.
                env = [variable for variable in container.get("env") or () if variable["name"] != _VISIBLE_DEVICES]
                operations.append(
                    _add(f"/spec/{kind}/{index}/env", [*env, {"name": _VISIBLE_DEVICES, "value": "void"}])
                )
    return operations


def _name_save(spec: Json, index: int, save_path: str, earlier: list[Json]) -> list[Json]:
    """Makes the new server reopen the save's sessions, and hold back their cells until they are restored."""
    path, env = f"/spec/containers/{index}/env", spec["containers"][index].get("env") or []
    env = next((operation["value"] for operation in earlier if operation["path"] == path), env)
    variables = revival_environment(save_path)
    ours = [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()]
    return [_add(path, [*(variable for variable in env if variable["name"] not in variables), *ours])]


def _mount_server_config(spec: Json, index: int) -> list[Json]:
    """Mounts the annotation that holds `server_config` as one file, beside whatever configuration the image has.

    A variable such as JUPYTER_CONFIG_PATH would replace the image's value, which a webhook cannot see.
    """
    volumes, mounts = spec.get("volumes") or [], spec["containers"][index].get("volumeMounts") or []
    if any(volume["name"] == _CONFIG_VOLUME for volume in volumes):
        return []
    ours = []
    for folders in _CONFIG_FOLDERS:
        # A file cannot be mounted inside a read-only volume, and would leave its mount point behind in any other.
        paths = (PurePosixPath(folder, CONFIG_FILE) for folder in folders)
        free = [path for path in paths if not any(path.is_relative_to(mount["mountPath"]) for mount in mounts)]
        ours += [{"name": _CONFIG_VOLUME, "mountPath": str(path), "subPath": CONFIG_FILE} for path in free[:1]]
    item = {"path": CONFIG_FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{CONFIG_ANNOTATION}']"}}
    return [
        _add("/spec/volumes", [*volumes, {"name": _CONFIG_VOLUME, "downwardAPI": {"items": [item]}}]),
        _add(f"/spec/containers/{index}/volumeMounts", [*mounts, *ours]),
    ]


def _with_amount(resources: Json, resource: str, amount: int) -> Json:
    """Even 0 is written out, because a LimitRange would fill in its default for an amount that is missing."""
    return resources | {side: (resources.get(side) or {}) | {resource: str(amount)} for side in ("limits", "requests")}


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
