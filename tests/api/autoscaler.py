"""A stand-in for a node autoscaler, with one pool. It has the rules that the cluster autoscaler and Karpenter share.

It adds nodes for the pods that kube-scheduler has refused, unless they are nominated to a node (both), have a priority
below -10 (the cluster autoscaler), or use matchFields (Karpenter). It removes a node only when a test asks it to.
A pool with `dra` offers its GPUs in ResourceSlices, to the pods that claim them.
"""

import itertools
import threading

from dev.demo.notebook import gpus_of
from tests.devices import resource_slice
from tests.objects import GPU, live

LABELS = {"pool": "gpu"}
TAINT = {"key": GPU, "effect": "NoSchedule"}
IN_THE_POOL = {"nodeSelector": LABELS, "tolerations": [{"key": GPU, "operator": "Exists"}]}
_GPUS_PER_NODE = 2


class Autoscaler:
    def __init__(self, kubelet, most, dra=None):
        """`dra` is a Kubectl, with which the autoscaler reads claims and publishes slices."""
        self._kubelet, self.most, self._dra = kubelet, most, dra
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._run)
        self._numbers, self._ordered_for = itertools.count(1), set()
        self.nodes = []

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def remove_empty_nodes(self):
        used = {pod["spec"].get("nodeName") for pod in self._pods()}
        for name in [name for name in self.nodes if name not in used]:
            self._kubelet.request("DELETE", f"nodes/{name}")
            self.nodes.remove(name)
        return self.nodes

    def _pods(self):
        return live(self._kubelet.request("GET", "pods")["items"])

    def _run(self):
        while not self._stop.wait(0.3):
            room = 0
            for pod in filter(self._would_help, self._pods()):
                if room < self._gpus_of(pod):
                    if len(self.nodes) >= self.most:
                        break
                    self.nodes.append(name := f"pool{next(self._numbers)}")
                    self._kubelet.add_node(name, None if self._dra else _GPUS_PER_NODE, LABELS, {"taints": [TAINT]})
                    if self._dra:
                        self._dra.apply(resource_slice(name, _GPUS_PER_NODE))
                    room = _GPUS_PER_NODE
                room -= self._gpus_of(pod)
                self._ordered_for.add(pod["metadata"]["uid"])

    def _gpus_of(self, pod):
        if not self._dra:
            return gpus_of(pod)
        names = {each["resourceClaimName"] for each in pod["status"].get("resourceClaimStatuses", ())}
        claims = (each for each in self._dra.items("resourceclaims") if each["metadata"]["name"] in names)
        return sum(request["exactly"]["count"] for each in claims for request in each["spec"]["devices"]["requests"])

    def _would_help(self, pod):
        spec, status = pod["spec"], pod["status"]
        return (
            any(each.get("reason") == "Unschedulable" for each in status.get("conditions", ()))
            and pod["metadata"]["uid"] not in self._ordered_for
            and "nominatedNodeName" not in status
            and spec["priority"] >= -10
            and "matchFields" not in str(spec.get("affinity"))
            and spec.get("nodeSelector", {}).items() <= LABELS.items()
            and any(each.get("key") == GPU for each in spec.get("tolerations", ()))
            and 0 < self._gpus_of(pod) <= _GPUS_PER_NODE
        )
