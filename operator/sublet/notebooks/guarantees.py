"""Which notebooks are within their quota's guaranteedGpus, and so may displace training for what they lack. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sublet.api import NotebookGpuQuota
from sublet.api.base import EPOCH
from sublet.notebooks.model import Notebook
from sublet.planner.policy import Policy


def guaranteed(notebooks: Sequence[Notebook], quotas: Mapping[str, list[NotebookGpuQuota]], policy: Policy) -> set[str]:
    """The keys of those notebooks. The oldest quota has first call on the admin's ceiling, and the oldest pod on it."""
    left: Counter[str] = Counter()
    for namespace, own in quotas.items():
        ceiling = policy.of(namespace).max_guaranteed_gpus
        for quota in own:
            left[quota.uid] = (
                quota.spec.guaranteed_gpus if ceiling is None else min(quota.spec.guaranteed_gpus, ceiling)
            )
            ceiling = ceiling and ceiling - left[quota.uid]
    members = [(each, each.quota.uid) for each in notebooks if each.quota and left[each.quota.uid]]
    for notebook, uid in members:
        left[uid] -= _held(notebook)
    keys = set()
    for notebook, uid in sorted(members, key=lambda m: (m[0].pod.metadata.created if m[0].pod else EPOCH, m[0].key)):
        pod = notebook.pod
        # One that has lent its GPUs can claim them in any case, and takes nothing from the others' guarantee.
        lacks = notebook.entitled(pod) - _held(notebook) if pod and notebook.record.gpus_granted is None else 0
        if 0 < lacks <= left[uid]:
            left[uid] -= lacks
            keys.add(notebook.key)
    return keys


def _held(notebook: Notebook) -> int:
    return sum(notebook.gpus(pod) for pod in notebook.pods if pod.spec.node_name and not (pod.ended or pod.terminating))
