"""Installing Sublet in the local cluster."""

from pathlib import Path

from dev.console import DevError, step
from dev.images.store import Image
from dev.paths import BIN, CHART, KUBECONFIG, ROOT
from dev.shell import Arg, run

_RELEASE, _NAMESPACE = "sublet", "sublet-system"


def install(operator: Image, source: Path) -> None:
    """Installs the chart of the checkout at `source`."""
    chart = source / CHART.relative_to(ROOT)
    with step(f"Installing the chart as {_RELEASE} in {_NAMESPACE}"):
        # An interrupted Helm leaves a pending revision, which would block every later one.
        pending = "status in (pending-install,pending-upgrade,pending-rollback)"
        _run("kubectl", "delete", "secrets", f"--selector=owner=helm,name={_RELEASE},{pending}")
        try:
            _run(
                "helm",
                *("upgrade", "--install", _RELEASE, chart, "--create-namespace", "--wait"),
                "--force-conflicts",  # take back the fields that were changed with kubectl
                "--set-string=image.registry=sublet,image.tag=dev,image.pullPolicy=IfNotPresent",
                "--set=replicas=1",  # A second replica would take CPU from the tests on a two-core machine.
                f"--set-string=podAnnotations.content={operator.content_hash}",  # a new image rolls the pod
            )
        except DevError as error:
            raise DevError(f"{error}\n{_run('kubectl', 'get', 'pods')}") from error


def _run(program: str, *arguments: Arg) -> str:
    return run(BIN / program, f"--kubeconfig={KUBECONFIG}", f"--namespace={_NAMESPACE}", *arguments)
