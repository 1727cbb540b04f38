"""Helm, for Sublet's release in the local cluster."""

from dev import shell
from dev.paths import BIN, KUBECONFIG


def helm(*words):
    return shell.run(BIN / "helm", f"--kubeconfig={KUBECONFIG}", "--namespace=sublet-system", *words)


def uninstall(*options):
    helm("uninstall", "sublet", "--wait", *options)
