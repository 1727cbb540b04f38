"""Simulated kubelets. They admit, start and stop the pods of their nodes, and report status as real ones do."""

import itertools
from collections.abc import Callable, Coroutine, Iterator
from ipaddress import IPv4Address

from dev.bench.rig import insist, place_of
from dev.bench.soak.containers import JUPYTER_IMAGE, MISSING_CONFIG_MAP, MISSING_IMAGE, run_container
from dev.bench.soak.run import Run, until
from dev.bench.soak.sandbox import Machine, Sandbox
from dev.demo.kubectl import Json
from dev.demo.notebook import gpus_of
from sublet.cluster.pod import Pod

BROKEN = "broken"
"""The fault of a node on which no container starts."""
_LOST = {"exitCode": 137, "reason": "ContainerStatusUnknown"}


class Kubelets:
    def __init__(
        self, run: Run, machines: dict[str, Machine], start: Callable[[Coroutine[None, None, None]], object]
    ) -> None:
        self._run, self.machines, self._start = run, machines, start
        self._sandboxes: dict[str, Sandbox] = {}
        self._notebook_addresses = (str(IPv4Address("127.1.0.1") + n) for n in itertools.count())

    def running(self, label: str, value: str | None = None) -> Iterator[Sandbox]:
        """The running pods that have this label, and that nobody has deleted."""
        for sandbox in self._sandboxes.values():
            found = sandbox.labels.get(label)
            if found and value in (None, found) and sandbox.running and not sandbox.deleted:
                yield sandbox

    def see(self, event: str, pod: Json) -> None:
        uid, node = pod["metadata"]["uid"], pod["spec"].get("nodeName")
        if node and uid not in self._sandboxes:
            serves = pod["spec"]["containers"][0]["image"] == JUPYTER_IMAGE
            address = next(self._notebook_addresses) if serves else "127.0.0.1"
            self._sandboxes[uid] = Sandbox(pod, self.machines[node], address)
            self._start(self._see_through(self._sandboxes[uid]))
        if sandbox := self._sandboxes.get(uid):
            sandbox.pod, sandbox.removed = pod, event == "DELETED"
            if sandbox.removed:
                del self._sandboxes[uid]

    async def _see_through(self, sandbox: Sandbox) -> None:
        machine = sandbox.machine
        await until(lambda: machine.connected)
        if gpus_of(sandbox.pod) > machine.free_gpus:
            await self._report(sandbox, "Failed", reason="UnexpectedAdmissionError", message="no GPUs are free")
        else:
            sandbox.boot = machine.boots
            machine.sandboxes.append(sandbox)
            ending = await self._start_and_wait(sandbox)
            machine.sandboxes.remove(sandbox)
            await self._report_ending(sandbox, ending)
        await until(lambda: sandbox.deleted and machine.connected)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": sandbox.uid}}
        if not sandbox.removed:
            await insist(lambda: self._run.rig.client.delete(Pod, *place_of(sandbox.pod), options))

    async def _start_and_wait(self, sandbox: Sandbox) -> Json:
        """Starts the pod's container, waits for it to end, and returns its `terminated` state."""
        machine, spec = sandbox.machine, sandbox.pod["spec"]
        unmountable = any(
            each.get("configMap", {}).get("name") == MISSING_CONFIG_MAP for each in spec.get("volumes", ())
        )
        if spec["containers"][0]["image"] == MISSING_IMAGE:
            await self._report(sandbox, "Pending", {"waiting": {"reason": "ErrImagePull", "message": "not found"}})
            await until(lambda: sandbox.must_stop)
        elif unmountable or machine.fault == BROKEN:
            await self._report(sandbox, "Pending", {"waiting": {"reason": "ContainerCreating"}})
            await until(lambda: sandbox.must_stop or not (unmountable or machine.fault == BROKEN))
        if not sandbox.must_stop:
            await self._report(sandbox, "Running", {"running": {"startedAt": machine.time()}}, podIP=sandbox.address)
        if sandbox.must_stop:
            return _LOST
        sandbox.running = True
        code = await run_container(self._run, sandbox)
        sandbox.running = False
        if sandbox.rebooted:
            return {"exitCode": 255, "reason": "Unknown"}
        return {"exitCode": code, "reason": "Error" if code else "Completed"}

    async def _report_ending(self, sandbox: Sandbox, ending: Json) -> None:
        state = {"terminated": ending | {"finishedAt": sandbox.machine.time()}}
        if "activeDeadlineSeconds" in sandbox.pod["spec"] and sandbox.must_stop:
            await self._report(sandbox, "Failed", state, reason="DeadlineExceeded")
        else:
            await self._report(sandbox, "Failed" if ending["exitCode"] else "Succeeded", state)

    async def _report(self, sandbox: Sandbox, phase: str, state: Json | None = None, **more: object) -> None:
        await until(lambda: sandbox.machine.connected)
        first, ready = sandbox.pod["spec"]["containers"][0], phase == "Running"
        status: Json = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]} | more
        # A merge patch replaces a whole list, so the other conditions are sent back as they were.
        status["conditions"] += [c for c in sandbox.pod["status"].get("conditions", ()) if c["type"] != "Ready"]
        if state:
            container = {"name": first["name"], "image": first["image"], "imageID": "", "restartCount": 0}
            status["containerStatuses"] = [container | {"ready": ready, "state": state}]
        changes = {"metadata": {"uid": sandbox.uid}, "status": status}
        await self._run.merge(Pod, *place_of(sandbox.pod), changes, "status")
