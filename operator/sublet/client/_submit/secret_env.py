"""Stores secret environment variables in a Secret that the job owns, because the role `view` can read a job's spec."""

import base64
import hashlib
import json
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from sublet.api import GpuTrainingJob
from sublet.api.base import Json
from sublet.client._kube.http import Api, path, path_of
from sublet.client.errors import ApiError, BadInput, Forbidden, NotFound

_MAX_BYTES = 1_000_000  # A Secret holds at most 1 MiB.
_SHORTEST_REDACTED = 4
_GARBAGE_COLLECTION_SECONDS = 60


def validated(values: Mapping[str, object]) -> dict[str, str]:
    """Validates the variables, and returns them as sorted text.

    No error quotes a value or an invalid name, because an invalid name may be a value in the wrong place.
    """
    for name, value in values.items():
        if not (isinstance(name, str) and re.fullmatch(r"[-\w][-.\w]{0,252}", name, re.ASCII)):
            raise BadInput("env: the name of a secret variable can have only letters, digits, _, - and .")
        if value is None:
            raise BadInput(f"env: {name} has no value")
        if re.search("[\0\ud800-\udfff]", str(value)):
            raise BadInput(f"env: the value of {name} is not text; mount it as a file with --secret NAME:PATH")
    if sum(len(str(value).encode()) for value in values.values()) > _MAX_BYTES:
        raise BadInput(f"env: the secret variables can hold at most {_MAX_BYTES:,} bytes in all")
    return {name: str(value) for name, value in sorted(values.items())}


def attach(job: Json, values: Mapping[str, str], namespace: str) -> tuple[Json, Json | None]:
    """Returns the job with variables that refer to a Secret, and that Secret.

    The job's default checkpoint folder is a hash of its variables. The Secret's name must therefore be the same for the
    same values, and differ for other values. A slow, salted hash achieves that, and makes it costly to guess the values
    from the name.
    """
    if not values:
        return job, None
    job_name = job["metadata"]["name"]
    text, salt = json.dumps(values, sort_keys=True).encode(), f"sublet/{namespace}/{job_name}".encode(errors="replace")
    digest = hashlib.scrypt(text, salt=salt, n=2**16, r=8, p=1, maxmem=2**27, dklen=8)
    name = f"{job_name}-env-{digest.hex()}"
    variables = [{"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}} for key in values]
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "immutable": True, "data": data}
    return job | {"spec": job["spec"] | {"env": [*(job["spec"].get("env") or ()), *variables]}}, secret


def wait_until_creatable(api: Api, namespace: str, secret: Json, job_name: str) -> None:
    """Waits until the Secret can be created.

    A job that has just been deleted leaves a Secret of the same name until the garbage collector removes it. Adopting
    that Secret would race with the collector, so this deletes it, or waits if the caller may not delete Secrets. If a
    job with this name still exists, this returns at once, and creating the job reports the conflict.
    """
    name, deadline = secret["metadata"]["name"], time.monotonic() + _GARBAGE_COLLECTION_SECONDS
    where = path("v1", "secrets", namespace, name)
    while not _can_create(api, namespace, secret):
        old = None
        with suppress(Forbidden, NotFound):
            # Read the uid before looking for the job, so that it cannot be the uid of a new job's Secret.
            old = api.get(where)["metadata"]["uid"]
        with suppress(NotFound):
            api.get(path_of(GpuTrainingJob, namespace, job_name))
            return
        if time.monotonic() > deadline:
            raise ApiError(f"the Secret {name} of an earlier job is still there; delete it, or use another name", 409)
        if old:
            with suppress(ApiError):
                api.delete(where, old)
        time.sleep(0.2)


def _can_create(api: Api, namespace: str, secret: Json) -> bool:
    try:
        with redacting(secret):
            api.create(path("v1", "secrets", namespace), secret, dry_run=True)
    except Forbidden as error:
        cure = "a variable from your shell travels in a Secret. If it is not secret, give it as NAME=VALUE"
        raise Forbidden(f"{error}; {cure}", error.status) from None
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True


@contextmanager
def redacting(secret: Json | None) -> Iterator[None]:
    """Removes a Secret's values from any ApiError, because an admission policy may quote the object that it refuses."""
    try:
        yield
    except ApiError as error:
        message = str(error)
        for stored in sorted(secret["data"].values() if secret else (), key=len, reverse=True):
            if len(value := base64.b64decode(stored).decode()) >= _SHORTEST_REDACTED:
                for form in (stored, json.dumps(value)[1:-1], value):
                    message = message.replace(form, "(hidden)")
        error.args = (message,)
        raise
