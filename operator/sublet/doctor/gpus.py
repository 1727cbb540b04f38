"""Checks that nodes offer their GPUs, and that GPU use can be measured."""

from prometheus_client.parser import text_string_to_metric_families

from sublet.api.base import Json
from sublet.client import ApiError, Forbidden
from sublet.client._kube.http import path
from sublet.doctor.context import UPGRADE, Context, Results, named
from sublet.planner.constraints import gpus_in
from sublet.text import count, some
from sublet.views.summaries import extended_resources
from sublet.yaml_reader import BadYaml, load_yaml

# Labels that the GPU operator, node feature discovery and cloud providers put on a node that has GPUs.
_GPU_NODE_LABELS = (
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.product",
    "feature.node.kubernetes.io/pci-10de.present",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
)
_PLUGIN = "look at the device plugin's pod on that node, and at `nvidia-smi` there"


def device_plugin(context: Context) -> Results:
    nodes = context.items("v1", "nodes")
    offering = [node for node in nodes if _gpus(node, "allocatable")]
    unhealthy = [node for node in nodes if _gpus(node, "allocatable") < _gpus(node, "capacity")]
    not_offering = [node for node in nodes if _has_gpu_label(node) and not _gpus(node, "capacity")]
    for group, problem in (
        (unhealthy, "has GPUs that are unhealthy, or whose plugin is down"),
        (not_offering, "has GPUs, and offers none"),
    ):
        if group:
            yield "fault", f"{some([node['metadata']['name'] for node in group], 5, ', ')} {problem}", _PLUGIN
    if offering:
        total = sum(_gpus(node, "allocatable") for node in offering)
        yield "ok", f"{count(total, 'GPU')} on {count(len(offering), 'node')}", ""
    elif not (unhealthy or not_offering):
        yield (
            "fault",
            "no node offers a GPU",
            "install the GPUs' driver and device plugin, as NVIDIA's GPU operator does",
        )


def _gpus(node: Json, field: str) -> int:
    return gpus_in(extended_resources(node.get("status", {}).get(field, {})))


def _has_gpu_label(node: Json) -> bool:
    return any(node["metadata"].get("labels", {}).get(label, "false") != "false" for label in _GPU_NODE_LABELS)


def prometheus(context: Context) -> Results:
    """Checks Prometheus through the operator's metrics, because it is the operator's route and token that matter."""
    namespace, name = named(context.deployment).split("/")
    files = context.api.get(path("v1", "configmaps", namespace, name)).get("data", {})
    try:
        config = load_yaml(files.get("config.yaml", ""))
    except BadYaml as error:
        yield "fault", f"config.yaml in the ConfigMap {namespace}/{name} cannot be read: {error}", UPGRADE
        return
    if not (isinstance(config, dict) and config.get("prometheus")):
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
