"""Checks that nodes offer their GPUs, that the images can use them, and that their use can be measured."""

from prometheus_client.parser import text_string_to_metric_families

from sublet.api.base import Json
from sublet.api.names import DEFAULT_GPU_RESOURCE
from sublet.client import ApiError, Forbidden
from sublet.client._kube.http import path
from sublet.doctor import devices
from sublet.doctor.context import Context, Results, labels_of, named, names_of
from sublet.jobs.shared_gpus import GKE_STRATEGY_LABEL, strategy_label
from sublet.planner.constraints import gpus_in
from sublet.text import count
from sublet.views.summaries import extended_resources

# Labels that the GPU operator, node feature discovery and cloud providers put on a node that has GPUs.
_GPU_NODE_LABELS = (
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.product",
    "feature.node.kubernetes.io/pci-10de.present",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
)
_PLUGIN = "look at the device plugin's pod on that node, and at `nvidia-smi` there"
# NVIDIA's GPU feature discovery writes the first two as labels, and GKE's device plugin the third as an annotation.
_DRIVER_KEYS = (
    "nvidia.com/cuda.driver-version.major",
    "nvidia.com/cuda.driver.major",
    "cloud.google.com/cuda.driver-version.major",
)
_OLDEST_DRIVER = {"cuda": 580, "cuda12": 525}


def device_plugin(context: Context) -> Results:
    nodes = context.nodes
    offering = [node for node in nodes if _gpus(node, "allocatable")]
    unhealthy = [node for node in nodes if _gpus(node, "allocatable") < _gpus(node, "capacity")]
    by_claims = devices.offers(context)
    labelled = (node for node in nodes if _has_gpu_label(node) and node["metadata"]["name"] not in by_claims)
    not_offering = [node for node in labelled if not _gpus(node, "capacity")]
    for group, problem in (
        (unhealthy, "has GPUs that are unhealthy, or whose plugin is down"),
        (not_offering, "has GPUs, and offers none"),
    ):
        if group:
            yield "fault", f"{names_of(group)} {problem}", _PLUGIN
    if offering:
        total = sum(_gpus(node, "allocatable") for node in offering)
        yield "ok", f"{count(total, 'GPU')} on {count(len(offering), 'node')}", ""
    elif unhealthy or not_offering or by_claims:  # The faults above, or the check of device classes, report these.
        return
    elif (cluster := context.client.cluster()) and cluster.autoscaling != "Disabled":
        yield "skipped", "no node has one now, and jobs ask for nodes when they need them", ""
    else:
        cure = "install the GPUs' driver and device plugin, as NVIDIA's GPU operator does"
        yield "fault", "no node offers a GPU", cure


def gpu_nodes(context: Context) -> list[Json]:
    return [node for node in context.nodes if _gpus(node, "capacity")]


def driver(context: Context) -> Results:
    tag = next(iter(context.option("workload-tag")), "") if context.deployments else ""
    if tag.endswith("-cpu"):
        cure = "push the images with VARIANT=cuda or VARIANT=cuda12, and set the Helm value workloads.variant to that"
        yield ("warning", "workloads.variant is cpu, so the bundled images never use a GPU", cure)
        return
    variant = "cuda12" if tag.endswith("-cuda12") else "cuda"
    versions = [(node, version) for node in context.nodes if (version := _driver_of(node))]
    old = [(node, version) for node, version in versions if version < _OLDEST_DRIVER[variant]]
    if old:
        oldest, needed = min(version for _, version in old), _OLDEST_DRIVER[variant]
        cure = f"upgrade the driver to {needed} or later"
        if any("cloud.google.com/gke-accelerator" in labels_of(node) for node, _ in old):
            cure += " (on GKE, give the node pool gpu-driver-version=latest)"
        if oldest >= _OLDEST_DRIVER["cuda12"]:
            cure += ", or push the images with VARIANT=cuda12 and set the Helm value workloads.variant to cuda12"
        found = f"{names_of([node for node, _ in old])} has a driver as old as {oldest}"
        yield "fault", f"{found}, and the {variant} images need {needed}, so their jobs would train on the CPU", cure
    elif versions:
        oldest = min(version for _, version in versions)
        yield "ok", f"the oldest that a node names is {oldest}, which runs the {variant} images", ""
    else:
        yield "ok", f"no node names its version; the {variant} images need {_OLDEST_DRIVER[variant]} or later", ""


def _driver_of(node: Json) -> int | None:
    said = (node["metadata"].get("annotations") or {}) | labels_of(node)
    return next((int(text) for key in _DRIVER_KEYS if (text := said.get(key, "")[:6]).isdecimal()), None)


def sharing(context: Context) -> Results:
    if shared := [node for node in context.nodes if _shares_gpus(labels_of(node))]:
        message = (
            f"{names_of(shared)} shares each GPU by time-slicing or MPS, so a worker's two GPUs may be one device, and"
            " under failRequestsGreaterThanOne such a worker is refused"
        )
        cure = "use gpusPerWorker: 1 there, or set renameByDefault in the device plugin to tell shares from whole GPUs"
        yield "warning", message, cure


def _shares_gpus(labels: dict[str, str]) -> bool:
    strategies = {labels.get(key, "none") for key in (strategy_label(DEFAULT_GPU_RESOURCE), GKE_STRATEGY_LABEL)}
    replicas = labels.get(f"{DEFAULT_GPU_RESOURCE}.replicas", "1")
    return strategies != {"none"} or replicas not in ("0", "1")


def _gpus(node: Json, field: str) -> int:
    return gpus_in(extended_resources(node.get("status", {}).get(field, {})))


def _has_gpu_label(node: Json) -> bool:
    return any(labels_of(node).get(label, "false") != "false" for label in _GPU_NODE_LABELS)


def prometheus(context: Context) -> Results:
    """Checks Prometheus through the operator's metrics, because it is the operator's route and token that matter."""
    namespace, name = named(context.deployment).split("/")
    if not context.config.get("prometheus"):
        cure = "set the Helm value prometheus.url to one that scrapes dcgm-exporter"
        yield "warning", "none is configured, so use is judged from kernels and processes alone", cure
        return
    try:
        lines = context.api.stream(path("v1", "services", namespace, f"{name}:metrics", "proxy/metrics"), {}, 30)
        text = "\n".join(line.decode() for line in lines if line.startswith(b"sublet_gpu_metrics_up"))
    except Forbidden:
        raise
    except ApiError:
        text = ""
    problems = [
        sample.labels["problem"] for family in text_string_to_metric_families(text) for sample in family.samples
    ]
    if not problems:
        yield "skipped", "the operator's verdict on it cannot be read; it is sublet_gpu_metrics_up in its /metrics", ""
    elif problems[0]:
        problem, _, cure = problems[0].partition("; ")
        yield "fault", f"{problem}, so no notebook lends", cure
    else:
        yield "ok", "the operator gets GPU metrics from it", ""
