"""Finds or adds the volume through which a worker writes to a PersistentVolumeClaim."""

from sublet.api.base import Json


def writable_volume(spec: Json, claim: str, new_name: str) -> str:
    """Returns the name of a volume of the pod that can write to the claim. Changes `spec` if it has none.

    A pod that lists one claim twice never starts with some volume drivers. So if the template lists the claim as
    read-only, that volume becomes writable, and the template's own mounts of it become read-only instead.
    """
    volumes = spec.setdefault("volumes", [])
    listed = [each for each in volumes if each.get("persistentVolumeClaim", {}).get("claimName") == claim]
    if not listed:
        volumes.append({"name": new_name, "persistentVolumeClaim": {"claimName": claim}})
        return new_name
    volume = min(listed, key=_is_read_only)
    if _is_read_only(volume):
        del volume["persistentVolumeClaim"]["readOnly"]
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            for mount in container.get("volumeMounts", ()):
                if mount["name"] == volume["name"]:
                    mount["readOnly"] = True
    return str(volume["name"])


def has_writable_volume(volumes: object, claim: str) -> bool:
    """Whether a template's volumes can write to the claim. They have not been validated, and may be any JSON."""
    for volume in volumes if isinstance(volumes, list) else ():
        source = volume.get("persistentVolumeClaim") if isinstance(volume, dict) else None
        if isinstance(source, dict) and source.get("claimName") == claim and not _is_read_only(volume):
            return True
    return False


def _is_read_only(volume: Json) -> bool:
    return bool(volume["persistentVolumeClaim"].get("readOnly"))
