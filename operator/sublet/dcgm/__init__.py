"""Read how much a pod uses its GPUs, from dcgm-exporter's metrics in Prometheus."""

from sublet.dcgm.model import GpuUse
from sublet.dcgm.prometheus import Prometheus

__all__ = ["GpuUse", "Prometheus"]
