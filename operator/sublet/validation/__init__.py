"""`sublet validate`: checks manifests without a cluster, against the same schemas and CEL rules as the CRDs."""

from sublet.validation.manifests import Problem, Report, check

__all__ = ["Problem", "Report", "check"]
