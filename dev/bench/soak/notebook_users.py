"""Simulated users who work in real Jupyter servers, go away, come back and claim their GPUs."""

import asyncio
import itertools
import json
import time
from contextlib import suppress

import aiohttp

from dev.bench.notebook import CellRefused, open_tab
from dev.bench.rig import GPU, place_of
from dev.bench.soak import cluster
from dev.bench.soak.containers import JUPYTER_IMAGE
from dev.bench.soak.kubelets import Kubelets
from dev.bench.soak.run import Run, deck, until
from dev.bench.soak.sandbox import Sandbox
from dev.demo.kubectl import Json
from dev.demo.notebook import gpus_of
from sublet.api.base import Resource
from sublet.cluster.kinds import Deployment, StatefulSet
from sublet.cluster.pod import Pod
from sublet.jupyter import JupyterError

IDLE_AFTER_SECONDS, GPUS = 10, 3
NOTEBOOKS: dict[str, tuple[type[Resource], str]] = {
    "lab-ada": (StatefulSet, cluster.TEAM_WITH_CAPS),
    "lab-bo": (Deployment, cluster.TEAM_WITH_CAPS),
    "lab-cy": (StatefulSet, cluster.TEAM_WITH_QUOTA),
}

# Each cell reports which earlier cells' variables still have the right values, and then adds a variable of its own.
_CELL = """
import json, time
found = [n for n in range({number}) if globals().get(f"cell_{{n}}") == {{"squares": [i * i for i in range(n)]}}]
time.sleep({seconds})
cell_{number} = {{"squares": [i * i for i in range({number})]}}
{magic}
print("\\nREPORT", json.dumps({{"found": found, "time": time.time()}}))
"""


def notebook_owner(name: str, labels: dict[str, str], container: Json, port: int, **pod: object) -> Json:
    """Returns a notebook's manifest, which can be created as either a StatefulSet or a Deployment."""
    container = container | {"name": "main", "resources": {"limits": {GPU: GPUS}}, "ports": [{"containerPort": port}]}
    spec = {"containers": [container], "nodeSelector": {"pool": cluster.LAB}} | pod
    template = {"metadata": {"labels": labels | {"sublet.dev/notebook": "true"}}, "spec": spec}
    return {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}}


class NotebookUser:
    def __init__(self, run: Run, kubelets: Kubelets, name: str) -> None:
        self._run, self._kubelets, self._name = run, kubelets, name
        self._dice, self._cell_numbers = run.dice(name), itertools.count()

    async def open_notebook(self) -> None:
        run, name, (kind, namespace) = self._run, self._name, NOTEBOOKS[self._name]
        (home := run.rig.folder / name).mkdir()
        await cluster.add_claim(run, namespace, f"home-of-{name}", "ReadWriteOnce")
        container: Json = {"image": JUPYTER_IMAGE, "volumeMounts": [{"name": "home", "mountPath": str(home)}]}
        container["env"] = [{"name": "JUPYTER_TOKEN", "value": run.token}]
        volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": f"home-of-{name}"}}]
        owner = notebook_owner(name, {"app": name}, container, run.silent_port, volumes=volumes)
        await run.create(kind, namespace, owner)
        await self.run_cell()

    async def work(self) -> None:
        """Acts as the user until the run closes.

        Each user starts with a different habit, so a short run has them all.
        """
        run, dice = self._run, self._dice
        habits = [self._run_a_long_cell, self._offer_gpus, self._run_short_cells]
        first = habits[(list(NOTEBOOKS).index(self._name) + run.seed) % len(habits)]
        for habit in itertools.chain([first], deck(dice, habits)):
            await habit()
            # This pause often ends while the notebook is being saved.
            await run.pause(IDLE_AFTER_SECONDS + dice.uniform(0, 8))
            if dice.random() < 0.7:
                await run.pause(30, unless=self._lacks_gpus)
                await run.pause(dice.uniform(0, 8))
            if run.closing:
                break
            await self.run_cell()
            if self._lacks_gpus():
                await self._claim()

    async def _run_a_long_cell(self) -> None:
        await self.run_cell(seconds=IDLE_AFTER_SECONDS + 6)

    async def _run_short_cells(self) -> None:
        for _ in range(3):
            await self._run.pause(self._dice.uniform(1, IDLE_AFTER_SECONDS - 2))
            if not self._run.closing:
                await self.run_cell(seconds=self._dice.choice([0, 0, 2]))

    async def _offer_gpus(self) -> None:
        if self._run.elapsed < self._run.seconds - 20:  # A later offer could be accepted after the run's end.
            await self._annotate("lend")

    async def _claim(self) -> None:
        if self._dice.random() < 0.5:
            await self._annotate("claim")
        else:
            self._run.history.note("request", notebook=self._name, kind="claim")
            await self.run_cell(magic="%sublet claim")
        if self._dice.random() < 0.3:  # An impatient user carries on, which postpones the restart.
            await self._run_short_cells()
        await self._run.pause(40, unless=self.has_gpus)

    async def _annotate(self, request: str) -> None:
        pod = (await until(self._sandbox)).pod
        self._run.history.note("request", notebook=self._name, kind=request)
        annotations = {"sublet.dev/claim": None, "sublet.dev/lend": None, f"sublet.dev/{request}": "true"}
        await self._run.merge(Pod, *place_of(pod), {"metadata": {"annotations": annotations}})

    def _sandbox(self) -> Sandbox | None:
        return next((each for each in self._kubelets.running("app", self._name) if each.server), None)

    def has_gpus(self) -> bool:
        return bool((sandbox := self._sandbox()) and gpus_of(sandbox.pod) == GPUS)

    def _lacks_gpus(self) -> bool:
        return bool(self._sandbox()) and not self.has_gpus()

    async def run_cell(self, seconds: float = 0, magic: str = "") -> None:
        """Runs a cell once the notebook's server answers, and retries if it is refused or the server goes away."""
        while True:
            with suppress(CellRefused, JupyterError, aiohttp.ClientError, ConnectionError, TimeoutError):
                return await self._try_cell(await until(self._sandbox), seconds, magic)
            await asyncio.sleep(1)

    async def _try_cell(self, sandbox: Sandbox, seconds: float, magic: str) -> None:
        assert sandbox.server
        async with open_tab(sandbox.server) as execute:
            number = next(self._cell_numbers)
            with self._run.history.during("cell", notebook=self._name, pod=sandbox.uid, number=number) as note:
                printed = await execute(_CELL.format(number=number, seconds=seconds, magic=magic))
            report = json.loads(printed.rpartition("REPORT")[2].splitlines()[0])
            note.facts |= {"found": report["found"], "clock_skew": round(report["time"] - time.time())}
