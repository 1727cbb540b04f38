"""The interface that each kind of owner implements."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from sublet.api.base import Json, Resource
from sublet.api.loan import LoanSpec
from sublet.api.reasons import Reason
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.jupyter import Server
from sublet.notebooks.activity.endpoint import server_in
from sublet.notebooks.dependencies import Dependencies

_MAX_NAME = 253


@dataclass(frozen=True)
class Identity:
    """What stays the same when a notebook's pod is replaced."""

    kind: str
    name: str
    ordinal: int | None = None
    server: str | None = None

    @classmethod
    def of(cls, loan: LoanSpec) -> "Identity":
        return cls(loan.owner_kind, loan.owner_name, loan.ordinal, loan.server)

    def spec(self, resource: str) -> LoanSpec:
        fields = {"owner_kind": self.kind, "owner_name": self.name, "ordinal": self.ordinal, "server": self.server}
        return LoanSpec.model_validate(fields | {"gpu_resource": resource})

    @property
    def loan_name(self) -> str:
        name = "-".join(str(part) for part in (self.kind.lower(), self.name, self.ordinal) if part is not None)
        if self.server is None and len(name) <= _MAX_NAME:
            return name
        # A JupyterHub user or server can be called anything.
        readable = re.sub("[^a-z0-9]+", "-", f"{name}-{self.server or ''}".lower())[:63].strip("-")
        return f"{readable}-{hashlib.sha256(repr((name, self.server)).encode()).hexdigest()[:10]}"


class WouldNotReturn(Exception):
    """The notebook would not come back if its pod were ended. The message says why, with the cure."""

    def __init__(self, message: str, reason: Reason = Reason.WOULD_NOT_RETURN) -> None:
        super().__init__(message)
        self.reason = reason


class OwnerError(Exception):
    """The owner did not accept a request to stop or start. The request is worth repeating."""

    @classmethod
    @contextmanager
    def instead_of(cls, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kind as error:
            raise cls(str(error)) from error


class Owner(ABC):
    """Whatever recreates a notebook's pod. Shrinking only deletes the pod; stopping and starting change the owner."""

    KIND: ClassVar[str]
    RESOURCE: ClassVar[type[Resource] | None] = None
    CAN_WAIT_AT_GATE: ClassVar[bool] = True
    """Whether its pods can wait at a scheduling gate."""
    UNTRUSTED_IDENTITY: ClassVar[bool] = False
    """Whether any pod can claim to be this owner's. A loan then applies only to the pod name that it records."""
    CULLS: ClassVar[bool] = False
    """Whether the owner has an idle culler, whose timer each of Sublet's inspections would reset."""
    REPLACES_BY_STOPPING: ClassVar[bool] = False
    """Whether `replace` must be followed by `start`."""

    def __init__(self, deps: Dependencies, namespace: str, identity: Identity) -> None:
        self.deps, self.namespace, self.identity = deps, namespace, identity

    @classmethod
    @abstractmethod
    def identify(cls, pod: Pod) -> Identity | None:
        """Recognises a pod of this kind of owner. It may use only the pod, because that is all that the webhook has."""

    async def fetch(self) -> Resource | None:
        """Reads the owner, if it is a Kubernetes object."""
        if self.RESOURCE is None:
            return None
        return self.RESOURCE.model_validate(
            await self.deps.client.get(self.RESOURCE, self.namespace, self.identity.name)
        )

    async def server(self, pod: Pod) -> Server:
        """Returns the address and token of the pod's Jupyter server. Raises JupyterError."""
        return await server_in(self.deps, pod)

    @abstractmethod
    async def confirm(self, pod: Pod, *, stop: bool, restarting: Container[str]) -> None:
        """Raises WouldNotReturn unless the owner would make another pod like this one.

        `restarting` holds the names of the pods that Sublet is restarting, which will soon be back.
        """

    @abstractmethod
    async def next_pod(self, pod: Pod | None, resource: str) -> Json | None:
        """Returns the pod that the owner would create next, without a name. None if there is no way to tell."""

    async def settings(self, pod: Pod, resource: str) -> Json | None:
        """Returns what the webhook must copy from this pod to the next, if the owner has no template that keeps it."""
        return None

    async def _existing(self, kind: type[Resource], name: str) -> Json:
        try:
            found = await self.deps.client.get(kind, self.namespace, name)
        except ApiError as error:
            if error.status == 404:
                raise WouldNotReturn(f"its {kind.KIND} no longer exists; create it again") from error
            raise
        if found["metadata"].get("deletionTimestamp"):
            raise WouldNotReturn(f"its {kind.KIND} is being deleted")
        return found

    async def replace(self, pod: Pod) -> None:
        """Ends the pod so that the owner makes another."""
        await self.deps.writer.delete(pod)

    @abstractmethod
    async def stop(self, pod: Pod) -> None:
        """Ends the pod and keeps the owner from making another. It must be safe to repeat."""

    @abstractmethod
    async def start(self) -> None:
        """Undoes `stop`. It must be safe to repeat."""
