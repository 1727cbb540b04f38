"""Leaves out the advice that the reader has already followed, or is not allowed to follow."""

import re
from collections.abc import Iterable
from functools import cache

from sublet.api import GpuTrainingJob, names, reasons
from sublet.client._kube.http import Api, path
from sublet.client.errors import ApiError

_JOBS = names.GROUP, GpuTrainingJob.PLURAL
_NEEDED_RIGHTS = {
    r"sublet rerun|[Ss]ubmit (it|one)|Give it more memory": ("create", *_JOBS),
    r"sublet (cancel|resume)|spec\.priorityClassName": ("patch", *_JOBS),
    r"sublet delete": ("delete", *_JOBS),
    r"sublet (lend|keep|claim)": ("patch", "", "pods"),
    r"kubectl get priorityclasses": ("list", "scheduling.k8s.io", "priorityclasses"),
}


class Reader:
    """The person who has asked `sublet why`."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._may = cache(self._review)

    def can_follow(self, cures: Iterable[str]) -> tuple[str, ...]:
        def allowed(cure: str) -> bool:
            return all(self._may(*right) for words, right in _NEEDED_RIGHTS.items() if re.search(words, cure))

        return tuple(filter(allowed, cures))

    def sees_priority_above(self, value: int) -> bool:
        try:
            classes = list(self._api.items(path("scheduling.k8s.io/v1", "priorityclasses")))
        except ApiError:
            return False
        own = ("system-", "sublet-")
        return any(each.get("value", 0) > value and not each["metadata"]["name"].startswith(own) for each in classes)

    def _review(self, verb: str, group: str, resource: str) -> bool:
        wanted = {"namespace": self._namespace, "verb": verb, "group": group, "resource": resource}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": wanted},
        }
        return bool(
            self._api.create(path("authorization.k8s.io/v1", "selfsubjectaccessreviews"), review)["status"]["allowed"]
        )


def still_open(job: GpuTrainingJob, cures: Iterable[str], reader: Reader | None) -> list[str]:
    """Returns the cures that would change something for this job."""
    spec, priority = job.spec, job.status.priority.value if job.status.priority else 0
    done = {
        reasons.SMALLER: lambda: job.min_workers * spec.gpus_per_worker <= 1,
        reasons.HIGHER_PRIORITY: lambda: reader is not None and not reader.sees_priority_above(priority),
        reasons.CHECKPOINT_TO_BACKFILL: lambda: job.preemptible or spec.checkpoint is not None,
        reasons.TIME_TO_BACKFILL: lambda: job.preemptible or spec.active_deadline_seconds is not None,
    }
    return [cure for cure in cures if not (cure in done and done[cure]())]
