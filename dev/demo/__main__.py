from functools import partial

from dev.console import DevError, exiting_on_error
from dev.demo.kubectl import Kubectl
from dev.demo.notebook import gpus_of
from dev.demo.story import Story

NAMESPACE = "sublet-demo"


def main() -> None:
    kubectl = Kubectl(NAMESPACE)
    kubectl("delete", "namespace", NAMESPACE, "--ignore-not-found")
    holders = [
        f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
        for pod in kubectl.items("pods", everywhere=True)
        if gpus_of(pod) and pod["status"]["phase"] in ("Pending", "Running")
    ]
    if holders:
        raise DevError(f"The demo needs all four GPUs, and some are held by {', '.join(holders)}. Delete those first.")
    kubectl("create", "namespace", NAMESPACE)
    Story(kubectl, partial(print, flush=True)).tell()
    print(
        "\nDone. The notebook is still running. To look around:\n"
        "   export KUBECONFIG=$PWD/.local/kubeconfig PATH=$PWD/.local/bin:$PATH\n"
        f"   kubectl -n {NAMESPACE} get sublet\n"
        f"   kubectl -n {NAMESPACE} events\n"
        f"`kubectl delete namespace {NAMESPACE}` frees its GPUs, and `make down` stops the cluster."
    )


if __name__ == "__main__":
    with exiting_on_error():
        main()
