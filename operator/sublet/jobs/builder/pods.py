"""Builds a job's worker pods, and the Service and ConfigMap that they share."""

import copy
from dataclasses import dataclass, field
from functools import cache

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json, Resource
from sublet.api.worker_defaults import WorkerDefaults
from sublet.api.workloads import FRAMEWORK_IMAGES, WORKLOADS
from sublet.cluster.device_kinds import ResourceClaimTemplate
from sublet.cluster.kinds import ConfigMap, Service
from sublet.cluster.pinning import pin
from sublet.jobs.builder import code_volume, devices, object_names
from sublet.jobs.builder.checkpoint_volume import mount_checkpoint
from sublet.jobs.builder.defaults import add_defaults
from sublet.jobs.builder.output import add_output
from sublet.jobs.builder.security_context import harden
from sublet.jobs.builder.template import InvalidJob, checked_template
from sublet.launcher import delivery
from sublet.launcher.gang import Gang
from sublet.storage.pods import short_name

_DEFAULT_GRACE_SECONDS = 30


@dataclass(frozen=True)
class Images:
    """Where the bundled workloads' images are, and the admin's defaults for the pods that run users' work."""

    registry: str
    tag: str
    storage: str = ""
    """The operator's own image, which the pods that read and write claims run."""
    defaults: WorkerDefaults = field(default_factory=WorkerDefaults)

    def of(self, name: str) -> str:
        return f"{self.registry.rstrip('/')}/{name}:{self.tag}".removeprefix("/")


def has_launcher(job: GpuTrainingJob) -> bool:
    """Whether workers run under Sublet's launcher. That needs a command, because image entrypoints are unknown.

    A plain job gets the launcher only if it has `spec.code` or `spec.output`, and runs it only if its image has Python.
    """
    containers = (job.spec.template or {}).get("spec", {}).get("containers", ())
    in_template = any(c["name"] == names.TRAINER_CONTAINER and c.get("command") for c in containers)
    wanted = job.framework != "plain" or job.spec.code or job.spec.output
    return bool(wanted and (job.spec.command or job.spec.workload or in_template))


def worker_pod(
    job: GpuTrainingJob, images: Images, *, attempt: int, worker: int, node: str | None, restricted: bool
) -> Json:
    """Builds one worker of the job's admitted gang, or else of its largest. Raises InvalidJob.

    With `restricted`, the pod meets that Pod Security level.
    """
    template = checked_template(job)
    add_defaults(template, images.defaults)
    spec = template["spec"]
    trainer = _trainer(job, images, spec)
    _default_env(trainer, [variable.dump() for variable in images.defaults.env])
    _default_env(trainer, [{"name": "SUBLET_JOB_NAME", "value": job.name}])
    if job.spec.output:
        add_output(job, spec, trainer, attempt)
    if has_launcher(job):
        items = [{"key": _key(path), "path": path} for path in _launcher_files()]
        _mount(
            spec,
            trainer,
            "sublet-launcher",
            delivery.MOUNT_PATH,
            configMap={"name": _launcher_name(job), "items": items},
        )
    if job.spec.code:
        code_volume.add_files(job.spec.code, spec, trainer)
    _add_gang(job, spec, trainer, attempt, worker)
    if job.spec.code and job.spec.code.requirements:
        trainer["command"] = code_volume.with_packages(trainer["command"])
    _add_shared_memory(spec, trainer)
    if job.spec.checkpoint:
        mount_checkpoint(job, spec, trainer)
        _default_env(trainer, [{"name": "SUBLET_CHECKPOINT_DIR", "value": names.CHECKPOINT_DIR}])
    _add_gpus(job, spec, trainer)
    _add_result_file(trainer)
    spec["restartPolicy"] = "Never"
    if not spec.get("serviceAccountName"):
        spec.setdefault("automountServiceAccountToken", False)
    if node:
        pin(spec, node)
    if restricted:
        harden(spec, job.status.run_as_user)
    given = template["metadata"]
    metadata = _metadata(job, object_names.pod_name(job, attempt, worker))
    metadata["labels"] = given["labels"] | metadata["labels"]
    metadata["labels"] |= {names.WORKER_LABEL: str(worker), names.ATTEMPT_LABEL: str(attempt)}
    if job.spec.output:
        metadata["labels"][names.OUTPUT_CLAIM_LABEL] = short_name(job.spec.output.claim_name)
    default_container = {"kubectl.kubernetes.io/default-container": names.TRAINER_CONTAINER}
    metadata["annotations"] = default_container | given["annotations"]
    if request := devices.request_of(job):
        metadata["annotations"] |= request.annotations
    return {"metadata": metadata, "spec": spec}


def owned_resources(job: GpuTrainingJob) -> list[tuple[type[Resource], Json]]:
    """Builds what all of a job's attempts share: a claim template, a headless Service, and the launcher's ConfigMap."""
    found: list[tuple[type[Resource], Json]] = []
    if request := devices.request_of(job):
        template = {"metadata": _metadata(job, request.template), "spec": request.template_spec()}
        found.append((ResourceClaimTemplate, template))
    if job.spec.workers > 1:
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {names.JOB_LABEL: job.name}}
        found.append((Service, {"metadata": _metadata(job, object_names.service_name(job)), "spec": spec}))
    if has_launcher(job):
        data = {_key(path): source for path, source in _launcher_files().items()}
        found.append((ConfigMap, {"metadata": _metadata(job, _launcher_name(job)), "immutable": True, "data": data}))
    return found


def _metadata(job: GpuTrainingJob, name: str) -> Json:
    owner = job.reference().replace(controller=True)
    return {"name": name, "labels": {names.JOB_LABEL: job.name}, "ownerReferences": [owner.dump()]}


def _trainer(job: GpuTrainingJob, images: Images, spec: Json) -> Json:
    """Finds or adds the worker's container. The job's fields win over the template's, and both over a workload's."""
    containers = spec.setdefault("containers", [])
    trainer: Json | None = next((c for c in containers if c["name"] == names.TRAINER_CONTAINER), None)
    if trainer is None:
        containers.insert(0, trainer := {"name": names.TRAINER_CONTAINER})
    for name in ("image", "command", "args"):
        if (value := getattr(job.spec, name)) is not None:
            trainer[name] = copy.copy(value)
    if workload := WORKLOADS.get(job.spec.workload or ""):
        trainer.setdefault("image", images.of(workload.image))
        trainer["command"] = trainer.get("command") or list(workload.command)
    if job.spec.code:
        trainer.setdefault("image", images.of(FRAMEWORK_IMAGES[job.framework]))
    overridden = {variable["name"] for variable in job.spec.env or ()}
    kept = [variable for variable in trainer.get("env", ()) if variable["name"] not in overridden]
    trainer["env"] = kept + copy.deepcopy(job.spec.env or [])
    resources = trainer.setdefault("resources", {})
    for side, quantities in (job.spec.resources or {}).items():
        resources[side] = resources.get(side, {}) | quantities
    trainer.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    return trainer


def _add_gang(job: GpuTrainingJob, spec: Json, trainer: Json, attempt: int, worker: int) -> None:
    hosts = "localhost"
    if job.gang_size > 1:
        pattern, service = object_names.host_pattern(attempt), object_names.service_name(job)
        spec["hostname"], spec["subdomain"] = pattern.format(worker), service
        hosts = f"{pattern}.{service}"  # The pod's DNS search path supplies the cluster's domain.
        if spec.get("hostNetwork"):
            spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    gang = Gang(
        framework=job.framework,
        worker=worker,
        workers=job.gang_size,
        host_pattern=hosts,
        gpus_per_worker=job.spec.gpus_per_worker,
        gpu_resource=devices.vendor_resource(job),
        processes=job.spec.processes,
        gpu_check=job.spec.gpu_check,
        host_network=bool(spec.get("hostNetwork")),
        grace_seconds=spec.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS),
        # Workers outwait the start-up deadline, so a late peer never counts as this worker's failure.
        wait_seconds=job.spec.startup_deadline_seconds + 60,
    )
    try:
        # A command that names one size would fail only when an elastic gang first ran at another.
        for workers in sorted({job.spec.workers, job.min_workers}, reverse=True):
            delivery.check_command(
                trainer.get("command") or [],
                trainer.get("args") or [],
                trainer["env"],
                framework=gang.framework,
                workers=workers,
                gpus_per_worker=gang.gpus_per_worker,
                processes=gang.processes,
            )
        variables = delivery.environment(gang, launched=has_launcher(job))
    except ValueError as error:
        raise InvalidJob(f"spec.command: {error}") from error
    _default_env(trainer, [{"name": name, "value": value} for name, value in variables.items()])
    _default_env(trainer, [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}])
    if has_launcher(job):
        trainer["command"] = delivery.wrap(trainer["command"], optional=job.framework == "plain")
        trainer.pop("terminationMessagePath", None)  # The launcher writes its report to the default path.


def _add_gpus(job: GpuTrainingJob, spec: Json, trainer: Json) -> None:
    _default_env(trainer, [{"name": "SUBLET_GPUS_PER_WORKER", "value": str(job.spec.gpus_per_worker)}])
    if by_claim := devices.request_of(job):
        by_claim.add_to(spec, trainer)
    elif job.spec.gpus_per_worker:
        for side in ("limits", "requests"):
            trainer["resources"].setdefault(side, {})[job.spec.gpu_resource] = str(job.spec.gpus_per_worker)
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        if container is not trainer or by_claim or not job.spec.gpus_per_worker:
            # CUDA images set this to "all", which shows every GPU of the node unless a device plugin overrides it.
            _default_env(container, [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}])


def _add_shared_memory(spec: Json, trainer: Json) -> None:
    if not any(mount["mountPath"].rstrip("/") == "/dev/shm" for mount in trainer.get("volumeMounts", ())):
        _mount(spec, trainer, "sublet-shm", "/dev/shm", emptyDir={"medium": "Memory"})


def _add_result_file(trainer: Json) -> None:
    """Points $SUBLET_RESULT_FILE at the termination message, which reaches the pod's status without credentials."""
    path = trainer.get("terminationMessagePath") or "/dev/termination-log"
    _default_env(trainer, [{"name": "SUBLET_RESULT_FILE", "value": path}])


def _default_env(container: Json, variables: list[Json]) -> None:
    """Adds the variables that the user has not set. They go first, so that the user's can refer to them."""
    given = {variable["name"] for variable in container.get("env", ())}
    container["env"] = [v for v in variables if v["name"] not in given] + container.get("env", [])


def _mount(spec: Json, container: Json, name: str, path: str, **source: Json) -> None:
    spec.setdefault("volumes", []).append({"name": name, **source})
    container.setdefault("volumeMounts", []).append({"name": name, "mountPath": path})


@cache
def _launcher_files() -> dict[str, str]:
    return delivery.files()


@cache
def _launcher_version() -> str:
    return object_names.digest(*_launcher_files().items(), length=16)


def _launcher_name(job: GpuTrainingJob) -> str:
    return f"{job.name}-launcher-{object_names.digest(job.uid, _launcher_version(), length=8)}"


def _key(path: str) -> str:
    return path.replace("/", ".")
