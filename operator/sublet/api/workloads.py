"""The bundled workloads that `spec.workload` can name."""

from dataclasses import dataclass
from typing import Literal

Framework = Literal["pytorch", "tensorflow", "horovod", "plain"]


@dataclass(frozen=True)
class Workload:
    framework: Framework
    image: str
    """The image's name within the registry that the chart names."""
    command: tuple[str, ...]
    summary: str


def _bundled(name: str, framework: Framework, image: str, summary: str) -> dict[str, Workload]:
    return {name: Workload(framework, image, ("python", "-m", f"sublet_workloads.{name.replace('-', '_')}"), summary)}


WORKLOADS = {
    **_bundled("gpu-check", "pytorch", "pytorch", "What each rank sees of its GPUs, and an all-reduce"),
    **_bundled("pytorch-images", "pytorch", "pytorch", "A CNN on digits: DDP, DataParallel or model-parallel"),
    **_bundled("horovod-images", "horovod", "horovod", "Keras image classification on Horovod"),
    **_bundled("horovod-benchmark", "horovod", "horovod", "CNN throughput and scaling efficiency"),
    **_bundled("tensorflow-textsum", "tensorflow", "tensorflow", "A text summariser with attention"),
    **_bundled("tensorflow-benchmark", "tensorflow", "tensorflow", "CPU against GPU"),
    **_bundled("spacy-train", "plain", "spacy", "spaCy's training, from your config or ours"),
    **_bundled("rapids-aggregate", "plain", "rapids", "Kafka records to Parquet totals, with cuDF"),
    **_bundled("rapids-benchmark", "plain", "rapids", "cuDF against pandas"),
}

# The image for a job that ships its own code and names no image.
FRAMEWORK_IMAGES: dict[Framework, str] = {
    "pytorch": "pytorch",
    "tensorflow": "tensorflow",
    "horovod": "horovod",
    "plain": "pytorch",
}
