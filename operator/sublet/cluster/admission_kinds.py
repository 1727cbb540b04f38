"""Kinds that decide what admission makes of a pod. A dry run shows how, so Sublet reads only that they have changed."""

from sublet.api.base import Resource


class LimitRange(Resource):
    API_VERSION, KIND, PLURAL = "v1", "LimitRange", "limitranges"


class ServiceAccount(Resource):
    API_VERSION, KIND, PLURAL = "v1", "ServiceAccount", "serviceaccounts"


class RuntimeClass(Resource):
    API_VERSION, KIND, PLURAL = "node.k8s.io/v1", "RuntimeClass", "runtimeclasses"
