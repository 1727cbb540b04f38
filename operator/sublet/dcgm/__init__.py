"""Read how much a pod uses its GPUs, from dcgm-exporter's metrics in Prometheus."""

from sublet.dcgm.prometheus import Prometheus
from sublet.dcgm.samples import GpuUse

__all__ = ["GpuUse", "Prometheus"]
