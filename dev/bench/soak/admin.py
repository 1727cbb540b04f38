"""An admin who keeps changing Sublet's caps and a ResourceQuota, and makes a typo in the policy."""

import json

from dev.bench.rig import GPU
from dev.bench.soak import cluster
from dev.bench.soak.notebook_users import GPUS, IDLE_AFTER_SECONDS
from dev.bench.soak.run import Run, deck
from dev.demo.kubectl import Json
from dev.generate import NAMESPACE
from sublet.api import NotebookGpuQuota
from sublet.cluster.kinds import ConfigMap, ResourceQuota

_PLENTY = 1000
_TIGHT_QUOTAS = {f"requests.{GPU}": 22, "pods": 12, "count/pods": 16}
_MALFORMED_POLICIES = ("namespaces: [", "namespaces:\n  team-a: {cap: lots}", "2024-17-03: 2", "[" * 2000)


async def add_notebook_quota(run: Run, namespace: str) -> None:
    spec = {"idleAfter": f"{IDLE_AFTER_SECONDS}s", "warnBefore": "0s"}
    spec |= {"claimWithin": "30s"} if namespace == cluster.TEAM_WITH_QUOTA else {}
    await run.create(NotebookGpuQuota, namespace, {"metadata": {"name": "notebooks"}, "spec": spec})


class Admin:
    def __init__(self, run: Run) -> None:
        self._run, self._dice = run, run.dice("admin")
        self._tight_quotas = deck(self._dice, _TIGHT_QUOTAS.items())

    async def set_up(self) -> None:
        """Creates the quotas with tight limits, so one of the two notebooks that share a cap starts short of GPUs."""
        for team in (cluster.TEAM_WITH_CAPS, cluster.TEAM_WITH_QUOTA):
            await add_notebook_quota(self._run, team)
        await self._run.create(ResourceQuota, cluster.TEAM_WITH_QUOTA, {"metadata": {"name": "limits"}})
        await self._set_limits(tight=True)

    async def change_limits(self) -> None:
        """Alternates between tight and loose limits, and ends with loose ones so that all the work can finish."""
        run, dice = self._run, self._dice
        typos = deck(dice, _MALFORMED_POLICIES)
        for number in run.rounds(55):
            if number:
                await self._set_limits(tight=True)
            await run.pause(dice.uniform(15, 25))
            run.history.note("malformed policy")
            await self._write_policy(next(typos))
            await run.pause(4)
            await self._set_limits(tight=False)
            await run.pause(dice.uniform(20, 35))

    async def _set_limits(self, *, tight: bool) -> None:
        run, capped = self._run, cluster.TEAM_WITH_CAPS
        cap, max_gpus = (self._dice.choice([22, 30]), GPUS + 1) if tight else (_PLENTY, _PLENTY)
        hard: Json = dict.fromkeys(_TIGHT_QUOTAS, _PLENTY) | dict([next(self._tight_quotas)] if tight else [])
        notes = [
            run.history.note("limit", namespace=capped, kind="cap", value=cap, lowered=tight),
            run.history.note("limit", namespace=capped, kind="maxGpus", value=max_gpus, lowered=tight),
            run.history.note("limit", namespace=cluster.TEAM_WITH_QUOTA, kind="ResourceQuota", lowered=tight),
        ]
        namespaces = {capped: {"cap": cap}, cluster.TEAM_WITH_GUARANTEE: {"guarantee": 24}}
        await self._write_policy(json.dumps({"minRunTime": "2s", "namespaces": namespaces}))
        await run.merge(NotebookGpuQuota, capped, "notebooks", {"spec": {"maxGpus": max_gpus}})
        await run.merge(ResourceQuota, cluster.TEAM_WITH_QUOTA, "limits", {"spec": {"hard": hard}})
        for note in notes:
            note.end = run.history.now()

    async def _write_policy(self, text: str) -> None:
        await self._run.merge(ConfigMap, NAMESPACE, "sublet-policy", {"data": {"policy.yaml": text}})
