"""Applies a grant to a new pod, as a JSON Patch. The owner's template is never touched."""

from sublet.api import names
from sublet.api.base import Json
from sublet.cluster.pod import Pod
from sublet.jupyter import revival_environment
from sublet.notebooks.activity.endpoint import jupyter_container
from sublet.notebooks.admission.grants import Grant
from sublet.snapshot.requirements import amounts

_OURS = (names.REQUESTED_ANNOTATION, names.RESOURCE_ANNOTATION, names.ADMISSION_UID_ANNOTATION, names.PINNED_ANNOTATION)
_REQUESTS = (names.CLAIM_ANNOTATION, names.LEND_ANNOTATION)
_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"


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
    if grant.save_path:
        operations += _revive(raw["spec"], pod, grant.save_path, operations)
    if grant.admission_uid:
        annotations[names.ADMISSION_UID_ANNOTATION] = grant.admission_uid
    if annotations != given:
        operations.append(_add("/metadata/annotations", annotations))
    gates = raw["spec"].get("schedulingGates") or []
    if grant.gate and {"name": names.SCHEDULING_GATE} not in gates:
        operations.append(_add("/spec/schedulingGates", [*gates, {"name": names.SCHEDULING_GATE}]))
    return operations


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


def _revive(spec: Json, pod: Pod, save_path: str, earlier: list[Json]) -> list[Json]:
    """Makes the new server reopen the old sessions under their old ids, so that open tabs stay attached."""
    index = pod.spec.containers.index(jupyter_container(pod))
    path, env = f"/spec/containers/{index}/env", spec["containers"][index].get("env") or []
    env = next((operation["value"] for operation in earlier if operation["path"] == path), env)
    variables = revival_environment(save_path)
    if any(variable["name"] in variables for variable in env):
        return []
    return [
        _add(path, [*env, *({"name": name, "value": value.replace("$", "$$")} for name, value in variables.items())])
    ]


def _with_amount(resources: Json, resource: str, amount: int) -> Json:
    """Even 0 is written out, because a LimitRange would fill in its default for an amount that is missing."""
    return resources | {side: (resources.get(side) or {}) | {resource: str(amount)} for side in ("limits", "requests")}


def _add(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
