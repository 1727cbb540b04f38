"""Looks for what keeps Sublet from working, with the caller's credentials. It changes nothing."""

from collections.abc import Iterator

from sublet.client import ApiError, Client, Forbidden
from sublet.doctor import cullers, gpus, installation, notebooks, permissions
from sublet.doctor.context import Context, Finding

# A new check is one function, and one line here.
_CHECKS = {
    "Kubernetes": installation.version,
    "CRDs": installation.crds,
    "Operator": installation.operator,
    "Webhook": installation.webhook,
    "Operator's permissions": permissions.of_operator,
    "Your permissions": permissions.of_caller,
    "Device plugin": gpus.device_plugin,
    "Prometheus": gpus.prometheus,
    "Idle cullers": cullers.find_cullers,
    "Notebooks": notebooks.each_notebook,
}


def run_checks(client: Client, namespace: str | None) -> Iterator[Finding]:
    """Notebooks are those of `namespace`, or else of all that the caller may read."""
    context = Context(client, namespace)
    for name, check in _CHECKS.items():
        try:
            yield from (Finding(name, *result) for result in check(context))
        except Forbidden as error:
            yield Finding(name, "skipped", f"it needs an admin's rights: {str(error).rpartition(': ')[2]}")
        except ApiError as error:
            yield Finding(name, "skipped", str(error).partition(";")[0])
