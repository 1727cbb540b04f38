"""Runs one output server for each claim in which unfinished jobs keep their output, and removes it after them.

Only the server mounts the claim, so a ReadWriteOnce claim does not confine the jobs to one node.
"""

import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from sublet.api import GpuTrainingJob, names
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.kinds import PersistentVolumeClaim, Secret, Service
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.jobs.builder.output import key_variable, needs_server, server_name
from sublet.jobs.builder.pods import Images
from sublet.jobs.lifecycle.worker_state import start_blocker
from sublet.launcher.keeping.remote import PORT
from sublet.planner.model import Wait
from sublet.storage import pods

_ROLE = "output"
# After this long, jobs start without the server. Their workers then say so before they train, and keep trying.
_WAITED_FOR = timedelta(minutes=2)

_Key = tuple[str, str]
"""A namespace, and the name of a claim."""


class OutputServers:
    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue, images: Images) -> None:
        self._cache, self._writer, self._tasks, self._images = cache, writer, tasks, images
        self._down_since: dict[_Key, datetime] = {}
        self._refusals: dict[_Key, str] = {}

    def wait_for(self, job: GpuTrainingJob, now: datetime) -> Wait | None:
        """What a queued job waits for before its output can be kept, if anything."""
        assert job.spec.output
        key = job.namespace, job.spec.output.claim_name
        if (claim := self._cache.claims.get(*key)) is None or claim.metadata.deletion_timestamp:
            state = "is being deleted" if claim else "does not exist"
            return Wait(Reason.WAITING_FOR_VOLUME, f"spec.output.claimName: the PersistentVolumeClaim {key[1]} {state}")
        if not needs_server(job) or _is_ready(server := self._server(key)):
            return None
        if now > self._down_since.get(key, now) + _WAITED_FOR and not (job.spec.code and job.spec.code.sha256):
            return None
        waiting, refused = (start_blocker(server), server.unschedulable) if server else (None, None)
        problem = self._refusals.get(key) or (waiting and waiting.reason) or (refused and refused.message)
        message = f"the pod that keeps its logs and files in the claim {key[1]} is starting"
        return Wait(Reason.WAITING_FOR_OUTPUT, f"{message}: {problem}" if problem else message)

    def reconcile(self, jobs: Iterable[GpuTrainingJob], now: datetime) -> None:
        """`jobs` are those that have `spec.output`, and are queued or admitted."""
        wanted = {(job.namespace, job.spec.output.claim_name) for job in jobs if job.spec.output and needs_server(job)}
        servers = {key: self._server(key) for key in wanted}
        self._down_since = {key: self._down_since.get(key, now) for key in wanted if not _is_ready(servers[key])}
        self._refusals = {key: refusal for key, refusal in self._refusals.items() if key in wanted and not servers[key]}
        for key, server in servers.items():
            if server is None and (claim := self._cache.claims.get(*key)) and not claim.metadata.deletion_timestamp:
                self._tasks.start(f"the output server of {'/'.join(key)}", partial(self._create, claim))
        in_use = {server.uid for server in servers.values() if server}
        for pod in self._cache.storage_pods:
            labels = pod.metadata.labels
            # The workers of a job that has ended or been deleted go on writing until their grace period ends.
            still_used = self._cache.output_claims_in_use[pod.namespace, labels.get(names.STORAGE_CLAIM_LABEL)]
            # A client's helper pod exits by itself if the client dies, and is then deleted here.
            unneeded = pod.ended or (labels[names.STORAGE_LABEL] == _ROLE and pod.uid not in in_use and not still_used)
            if unneeded and not pod.terminating:
                self._tasks.start(f"pod {pod.namespace}/{pod.name}", partial(self._writer.delete, pod))

    def _server(self, key: _Key) -> Pod | None:
        users = (pod for pod in self._cache.pods_mounting(*key) if not (pod.ended or pod.terminating))
        return next((pod for pod in users if pod.metadata.labels.get(names.STORAGE_LABEL) == _ROLE), None)

    async def _create(self, claim: PersistentVolumeClaim) -> None:
        try:
            await self._create_service_and_key(claim)
            try:
                await self._writer.create(Pod, claim.namespace, self._pod(claim, restricted=False))
            except ApiError as error:
                if not pods.demands_hardening(str(error)):
                    raise
                await self._writer.create(Pod, claim.namespace, self._pod(claim, restricted=True))
        except ApiError as error:
            self._refusals[claim.namespace, claim.name] = str(error)
            raise

    async def _create_service_and_key(self, claim: PersistentVolumeClaim) -> None:
        """The Service and the Secret last as long as the claim. The operator may create Secrets, but not read them."""
        metadata = {"name": server_name(claim.name), "ownerReferences": [claim.reference().dump()]}
        selector = {names.STORAGE_LABEL: _ROLE, names.STORAGE_CLAIM_LABEL: pods.short_name(claim.name)}
        service = {"metadata": metadata, "spec": {"selector": selector, "ports": [{"name": "tcp", "port": PORT}]}}
        await self._writer.ensure(Service, claim.namespace, service)
        secret = {"metadata": metadata, "immutable": True, "stringData": {"key": secrets.token_hex(24)}}
        await self._writer.ensure(Secret, claim.namespace, secret)

    def _pod(self, claim: PersistentVolumeClaim, *, restricted: bool) -> dict[str, object]:
        users = (pod.spec.node_name for pod in self._cache.pods_mounting(claim.namespace, claim.name) if not pod.ended)
        pod = pods.storage_pod(
            *(_ROLE, claim.name, self._images.storage, pods.command("serve")),
            on_one_node=claim.spec.single_node,
            node=next(filter(None, users), None),
            own=names.STORAGE_LABEL in claim.metadata.labels,
            restricted=restricted,
            defaults=self._images.defaults.for_storage,
        )
        # `kubectl drain` refuses a pod that has no controller.
        pod["metadata"]["ownerReferences"] = [claim.reference().replace(controller=True).dump()]
        (container,) = pod["spec"]["containers"]
        container["env"].append(key_variable(claim.name, optional=False))
        return pod


def _is_ready(server: Pod | None) -> bool:
    return server is not None and server.state_of("storage").running is not None
