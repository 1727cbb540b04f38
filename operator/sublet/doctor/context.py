"""The result types of the checks, and the cluster lookups that several checks share."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sublet.api.base import Json
from sublet.client import Client, Forbidden, NotFound
from sublet.client._kube.http import Params, path

Verdict = Literal["ok", "warning", "fault", "skipped"]
Results = Iterator[tuple[Verdict, str, str]]
"""What a check yields: tuples of a verdict, what was found, and its cure."""

_SUBLET_SELECTOR = {"labelSelector": "app.kubernetes.io/name=sublet"}
UPGRADE = "run `helm upgrade --install sublet charts/sublet -n sublet-system`, with the chart of this version"


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    message: str
    cure: str = ""


class Context:
    def __init__(self, client: Client, namespace: str | None) -> None:
        self.client, self.api, self._chosen = client, client.api, namespace

    @cached_property
    def namespace(self) -> str | None:
        """The namespace in which to look for notebooks, or None for all namespaces."""
        try:
            self.api.get(path("v1", "pods"), {"limit": 1})
        except Forbidden:
            return self.client.namespace
        return self._chosen

    def items(
        self, version: str, plural: str, namespace: str | None = None, params: Params | None = None
    ) -> list[Json]:
        return list(self.api.items(path(version, plural, namespace), params))

    @cached_property
    def deployments(self) -> list[Json]:
        return self.items("apps/v1", "deployments", None, _SUBLET_SELECTOR)

    @property
    def deployment(self) -> Json:
        if not self.deployments:
            raise NotFound("the operator has no Deployment")
        return self.deployments[0]

    @property
    def only_namespaces(self) -> list[str]:
        """The namespaces that the operator is limited to. The list is empty if it acts in all of them."""
        words = self.deployment["spec"]["template"]["spec"]["containers"][0].get("args", ())
        return [word.partition("=")[2] for word in words if word.startswith("--only-namespace=")]

    @cached_property
    def webhook_configurations(self) -> list[Json]:
        return self.items("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", None, _SUBLET_SELECTOR)

    @cached_property
    def pods(self) -> list[Json]:
        return self.items(
            "v1", "pods", self.namespace, {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
        )


def named(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"
