"""Adds a user's mounts, Secrets and type of GPU to a job's pod template."""

import copy
import itertools
import posixpath
import re
from collections.abc import Sequence

from sublet.api import names
from sublet.api.base import Json
from sublet.api.cluster import ClusterStatus
from sublet.client.errors import BadInput
from sublet.text import some

NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_USUAL_TYPE_LABEL = "nvidia.com/gpu.product"


def with_volumes(template: Json | None, mounts: Sequence[str], secret_names: Sequence[str]) -> Json | None:
    """A new mount replaces one that the template has at the same path, and its volume if nothing else mounts that."""
    if not (mounts or secret_names):
        return template
    spec = (template := copy.deepcopy(template or {})).setdefault("spec", {})
    containers = spec.setdefault("containers", [])
    if not (trainer := next((each for each in containers if each["name"] == names.TRAINER_CONTAINER), None)):
        containers.append(trainer := {"name": names.TRAINER_CONTAINER})
    taken, mounted_before = set(), _mounted(spec)

    def mount(field: str, source: Json, path: str, read_only: bool) -> None:
        if (path := posixpath.normpath(path)) in taken:
            raise BadInput(f"{field}: two volumes cannot both be at {path}")
        taken.add(path)
        volumes = spec.setdefault("volumes", [])
        if not (name := next((each["name"] for each in volumes if source.items() <= each.items()), None)):
            numbered = (f"volume-{number}" for number in itertools.count())
            name = next(each for each in numbered if all(volume["name"] != each for volume in volumes))
            volumes.append({"name": name} | source)
        others = [each for each in trainer.get("volumeMounts", ()) if each["mountPath"] != path]
        trainer["volumeMounts"] = [
            *others,
            {"name": name, "mountPath": path} | ({"readOnly": True} if read_only else {}),
        ]

    for text in mounts:
        if not (found := re.fullmatch(rf"(?P<claim>{NAME.pattern}):(?P<path>/[^:]+)(:(?P<mode>ro|rw))?", text)):
            raise BadInput(f"mount: {text!r} is not CLAIM:PATH with an absolute path, such as datasets:/data")
        mount("mount", {"persistentVolumeClaim": {"claimName": found["claim"]}}, found["path"], found["mode"] == "ro")
    for text in secret_names:
        if not (found := re.fullmatch(rf"(?P<secret>{NAME.pattern})(:(?P<path>/[^:]+))?", text)):
            # The message does not quote the text, because the user may have passed the secret value itself.
            raise BadInput("secret: must be the name of a Secret, or NAME:PATH with an absolute path")
        if found["path"]:
            mount("secret", {"secret": {"secretName": found["secret"]}}, found["path"], True)
        else:
            trainer.setdefault("envFrom", []).append({"secretRef": {"name": found["secret"]}})
    # A pod needs every claim that it lists, even one that no container mounts.
    if replaced := mounted_before - _mounted(spec):
        spec["volumes"] = [each for each in spec["volumes"] if each["name"] not in replaced]
    return template


def _mounted(pod_spec: Json) -> set[str]:
    containers = *pod_spec.get("initContainers", ()), *pod_spec["containers"]
    return {mount["name"] for each in containers for mount in each.get("volumeMounts", ())}


def with_gpu_type(template: Json | None, wanted: str, cluster: ClusterStatus | None) -> Json:
    """A part of a type's name is enough, such as a100, if only one type in the cluster has it.

    Under an autoscaler, any other name is taken as it is, because its node pool may be at zero.
    """
    if types := sorted({pool.gpu_type for pool in cluster.pools} - {""} if cluster else ()):
        whole_word = re.compile(rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9])", re.IGNORECASE)
        matches = [each for each in types if each.lower() == wanted.lower()] or list(filter(whole_word.search, types))
        if cluster and cluster.autoscaling != "Disabled":
            matches = matches or [wanted]
        if len(matches) != 1:
            problem = "fits several types" if matches else "is not in this cluster"
            raise BadInput(f"gpu-type: {wanted!r} {problem}; choose from {some(matches or types, 12, ', ')}")
        wanted = matches[0]
    template = copy.deepcopy(template or {})
    label = (cluster and cluster.gpu_type_label) or _USUAL_TYPE_LABEL
    template.setdefault("spec", {}).setdefault("nodeSelector", {})[label] = wanted
    return template
