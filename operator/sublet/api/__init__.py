"""The `sublet.dev/v1alpha1` API. `make generate` writes the CRDs from these models."""

from sublet.api.cluster import GpuCluster
from sublet.api.job import GpuTrainingJob
from sublet.api.loan import GpuLoan
from sublet.api.quota import NotebookGpuQuota
from sublet.api.usage import GpuUsage

__all__ = ["GpuCluster", "GpuLoan", "GpuTrainingJob", "GpuUsage", "NotebookGpuQuota"]
