"""Lets Karpenter evict a preemptible job's workers from a node that it is deleting anyway.

Karpenter never evicts a pod that has its annotation. When a spot instance is reclaimed, such a worker would end with
the machine, and have no time for a checkpoint. Other jobs keep the annotation, because they may still finish in time.
"""

from collections.abc import Iterator

from sublet.api.names import DO_NOT_DISRUPT, JOB_LABEL
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod


def workers_to_release(cache: Cache) -> Iterator[Pod]:
    """Yields the workers that must lose the annotation. Karpenter's finalizer keeps a deleted Node during its drain."""
    departing = {node.name for node in cache.nodes if node.metadata.deletion_timestamp}
    for pod in cache.pods if departing else ():
        if pod.spec.node_name in departing and DO_NOT_DISRUPT in pod.metadata.annotations and not pod.ended:
            job = cache.jobs.get(pod.namespace, pod.metadata.labels.get(JOB_LABEL, ""))
            if job and job.uid == pod.job_uid and job.preemptible:
                own = ((job.spec.template or {}).get("metadata") or {}).get("annotations") or {}
                if DO_NOT_DISRUPT not in own:
                    yield pod
