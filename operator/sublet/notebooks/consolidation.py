"""Keeps autoscalers from evicting a quota's notebooks to save a node.

The webhook makes an eviction wait for a save, but that is a last resort. It interrupts running cells, leaves out what
cannot be saved, and does nothing while the operator is down. A cheaper node is not worth that, so the pods get the
annotations that both autoscalers obey, unless their templates have set them otherwise.

Karpenter also removes nodes that it has not chosen, such as expired ones and reclaimed spot instances. It never evicts
an annotated pod from those, which would then end with its node and without a save. So the annotations are removed once
Karpenter is deleting the node.
"""

from collections.abc import Iterable, Mapping
from functools import partial

from sublet.api.names import NO_CONSOLIDATION, PROTECTED_ANNOTATION
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.notebooks.model import Notebook


def protection(annotations: Mapping[str, str]) -> dict[str, str]:
    """Returns the annotations to add to a pod that has these."""
    missing = {key: value for key, value in NO_CONSOLIDATION.items() if key not in annotations}
    if not missing:
        return {}
    return missing | {PROTECTED_ANNOTATION: ",".join(sorted({*missing, *_added_by_sublet(annotations)}))}


def reconcile(cache: Cache, writer: Writer, tasks: WorkQueue, notebooks: Iterable[Notebook]) -> None:
    """Protects the pods that the webhook has not seen, and releases those that no longer need protecting."""

    def change(pod: Pod, annotations: Mapping[str, str | None]) -> None:
        if annotations and not pod.terminating:
            work = partial(writer.annotate, pod, annotations)
            tasks.start(f"annotations of pod {pod.namespace}/{pod.name}", work, wake=False)

    wanted = {
        pod.uid: pod
        for notebook in notebooks
        for pod in notebook.pods
        if (notebook.quota or notebook.loan) and not _node_is_being_deleted(cache, pod)
    }
    for pod in wanted.values():
        if pod.spec.node_name and not pod.ended:
            change(pod, protection(pod.metadata.annotations))
    for pod in cache.protected_pods:
        if pod.uid not in wanted:
            change(pod, dict.fromkeys([*_added_by_sublet(pod.metadata.annotations), PROTECTED_ANNOTATION]))


def _added_by_sublet(annotations: Mapping[str, str]) -> list[str]:
    """Returns the keys of the annotations that Sublet added, except for any that the user has changed since."""
    listed = annotations.get(PROTECTED_ANNOTATION, "").split(",")
    return [key for key, value in NO_CONSOLIDATION.items() if key in listed and annotations.get(key) == value]


def _node_is_being_deleted(cache: Cache, pod: Pod) -> bool:
    """Karpenter's finalizer keeps a deleted Node until it has been drained."""
    node = cache.nodes.get("", pod.spec.node_name or "")
    return node is not None and node.metadata.deletion_timestamp is not None
