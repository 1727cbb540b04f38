"""Nodes that break, flap, reboot, are cut off, or cannot kill a pod.

This control plane runs no node controller, so the conditions and taints that it would set are set here.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

from dev.bench.soak import cluster
from dev.bench.soak.kubelets import BROKEN, Kubelets
from dev.bench.soak.researchers import CHECKPOINT, GRACE_SECONDS, see_through, training_job
from dev.bench.soak.run import Run, until
from dev.bench.soak.sandbox import Machine, Sandbox
from sublet.cluster.kinds import Node
from sublet.cluster.pod import Pod

# Sublet gives up on a node after 30 s, and on a pod that will not stop 60 s after its grace period.
_CUT_OFF_SECONDS = 30 + GRACE_SECONDS + 7
_UNKILLABLE_SECONDS = GRACE_SECONDS + 60 + 15
_UNREACHABLE = [{"key": "node.kubernetes.io/unreachable", "effect": each} for each in ("NoSchedule", "NoExecute")]
_OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}


class BadNodes:
    def __init__(self, run: Run, kubelets: Kubelets, jobs: asyncio.TaskGroup) -> None:
        self._run, self._kubelets, self._jobs = run, kubelets, jobs

    async def act(self) -> None:
        await asyncio.gather(
            self._break(),
            self._flap(),
            self._reboot(),
            self._cut_off("returns"),
            self._cut_off("fenced"),
            self._hang_a_pod(),
        )

    async def _break(self) -> None:
        dice = self._run.dice("breaks nodes")
        for _ in self._run.rounds(70):
            await asyncio.sleep(dice.uniform(5, 25))
            with self._fault(dice.choice(self._healthy(cluster.BATCH)), BROKEN):
                await asyncio.sleep(45)

    async def _flap(self) -> None:
        dice = self._run.dice("flaps nodes")
        for _ in self._run.rounds(45):
            await asyncio.sleep(dice.uniform(5, 25))
            machine = dice.choice(self._healthy(cluster.BATCH, cluster.LAB))
            with self._fault(machine, "flapping"):
                for _ in range(5):
                    async with self._disconnected(machine):
                        await asyncio.sleep(dice.uniform(0.5, 3))
                    await asyncio.sleep(dice.uniform(0.5, 3))

    async def _reboot(self) -> None:
        dice = self._run.dice("reboots nodes")
        for _ in self._run.rounds(60):
            await asyncio.sleep(dice.uniform(20, 50))
            machine = dice.choice(await until(lambda: [m for m in self._healthy(cluster.BATCH) if m.sandboxes]))
            with self._fault(machine, "reboot"):
                machine.connected, machine.boots = False, machine.boots + 1
                await asyncio.sleep(5)  # The node stays Ready, because Kubernetes would not notice so short an absence.
                machine.connected = True

    async def _cut_off(self, ending: str) -> None:
        """Disconnects a node while its workers go on writing checkpoints.

        In the end the node returns or, if `ending` is "fenced", an admin turns it off and marks it out of service.
        """
        for number in self._run.rounds(_CUT_OFF_SECONDS + 25):
            machine = (await self._long_running_worker(f"cut-off-{ending}-{number}")).machine
            with self._fault(machine, "cut off"):
                async with self._disconnected(machine):
                    await self._wait_without_a_kill(_CUT_OFF_SECONDS)
                    if ending == "fenced":
                        await self._fence(machine)

    async def _wait_without_a_kill(self, seconds: float) -> None:
        """Waits until the operator has run for `seconds` without being killed.

        A restarted operator counts a node's absence from zero again.
        """
        history = self._run.history
        began, kills = history.now(), partial(history.notes, "outage", kind="kill -9")
        await until(lambda: history.now() > max([began, *(kill.end for kill in kills())]) + seconds)

    async def _fence(self, machine: Machine) -> None:
        with self._run.history.during("node fault", node=machine.name, kind="out of service"):
            machine.boots += 1
            await until(lambda: not any(sandbox.running for sandbox in machine.sandboxes))
            await self._run.merge(Node, "", machine.name, {"spec": {"taints": [*_UNREACHABLE, _OUT_OF_SERVICE]}})
            await asyncio.sleep(12)

    async def _hang_a_pod(self) -> None:
        for number in self._run.rounds(_UNKILLABLE_SECONDS + 10):
            sandbox = await self._long_running_worker(f"unkillable-{number}")
            with self._fault(sandbox.machine, "unkillable pod"):
                sandbox.unkillable = True
                await self._run.delete(Pod, sandbox.pod)
                await asyncio.sleep(_UNKILLABLE_SECONDS)
                sandbox.unkillable = False

    async def _long_running_worker(self, name: str) -> Sandbox:
        """Submits a job that writes checkpoints from two nodes, and returns a worker whose node is healthy."""
        spec = {"workers": 2, "gpusPerWorker": 5, "checkpoint": CHECKPOINT, "priorityClassName": "high"}
        body = training_job(name, 100, cluster.BATCH, **spec)
        submitted = self._jobs.create_task(see_through(self._run, cluster.TEAM_WITH_GUARANTEE, body))
        while not submitted.done():
            await asyncio.sleep(2)
            workers = list(self._kubelets.running("sublet.dev/job", name))
            if len(workers) == 2 and (healthy := [each for each in workers if not each.machine.fault]):
                return healthy[0]
        return await self._long_running_worker(f"{name}-again")

    def _healthy(self, *pools: str) -> list[Machine]:
        return [each for each in self._kubelets.machines.values() if each.pool in pools and not each.fault]

    @contextmanager
    def _fault(self, machine: Machine, kind: str) -> Iterator[None]:
        machine.fault = kind
        with self._run.history.during("node fault", node=machine.name, kind=kind):
            yield
        machine.fault = None

    @asynccontextmanager
    async def _disconnected(self, machine: Machine) -> AsyncIterator[None]:
        machine.connected = False
        with self._run.history.during("node fault", node=machine.name, kind="not ready"):
            await self._set_ready(machine, ready=False)
            yield
            await self._set_ready(machine, ready=True)
        machine.connected = True

    async def _set_ready(self, machine: Machine, *, ready: bool) -> None:
        condition = {"type": "Ready", "status": "True" if ready else "Unknown", "lastTransitionTime": machine.time()}
        await self._run.merge(Node, "", machine.name, {"status": {"conditions": [condition]}}, "status")
        await self._run.merge(Node, "", machine.name, {"spec": {"taints": [] if ready else _UNREACHABLE}})
