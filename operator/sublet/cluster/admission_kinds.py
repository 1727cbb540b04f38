"""Kinds that decide what admission makes of a pod. A dry run shows how, so Sublet reads little of them."""

from sublet.api.base import Model, Resource
from sublet.cluster.pod import Quantities


class LimitItem(Model):
    type: str = ""
    default: Quantities = {}
    default_request: Quantities = {}


class LimitRangeSpec(Model):
    limits: tuple[LimitItem, ...] = ()


class LimitRange(Resource):
    API_VERSION, KIND, PLURAL = "v1", "LimitRange", "limitranges"

    spec: LimitRangeSpec = LimitRangeSpec()


class ServiceAccount(Resource):
    API_VERSION, KIND, PLURAL = "v1", "ServiceAccount", "serviceaccounts"


class RuntimeClass(Resource):
    API_VERSION, KIND, PLURAL = "node.k8s.io/v1", "RuntimeClass", "runtimeclasses"
