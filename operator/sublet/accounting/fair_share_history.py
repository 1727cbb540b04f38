"""Follows each namespace's use of GPUs, and keeps it in a ConfigMap so that fair shares survive a restart."""

import asyncio
import logging
from collections import Counter
from typing import NoReturn

from pydantic import TypeAdapter, ValidationError

from sublet import clock
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import ConfigMap
from sublet.planner.constraints import TOTAL_GPUS
from sublet.planner.fair_share import Usage
from sublet.planner.model import Snapshot, Stay

log = logging.getLogger(__name__)

_KEY = "usage.json"
_JSON = TypeAdapter(Usage)
_SAVE_EVERY_SECONDS = 30
_RETRY_SECONDS = 2


class FairShareHistory:
    def __init__(self, client: Client, cache: Cache) -> None:
        self._client, self._cache = client, cache
        self._usage = Usage(clock.now())
        self.loaded = cache.policy_source is None

    def observe(self, snapshot: Snapshot) -> dict[str, float]:
        """Records the GPUs that each namespace holds now, and returns each one's decaying average."""
        held: Counter[str] = Counter()
        for pod_usage in snapshot.pod_usages:
            if pod_usage.node and pod_usage.stay is not Stay.ARRIVING:
                held[pod_usage.namespace] += pod_usage.requirements.quota_usage.get(TOTAL_GPUS, 0)
        for workload in snapshot.admitted_workloads:
            held[workload.namespace] += workload.gpus
        half_life = snapshot.policy.usage_half_life
        self._usage = self._usage.changed(snapshot.now, held, half_life)
        return self._usage.at(snapshot.now, half_life)

    async def run(self, namespace: str, policy_name: str) -> NoReturn:
        """Loads the history, and then saves it when allocations change. In between, averages follow from the time."""
        name = f"{policy_name}-usage"
        while not self.loaded:
            try:
                await self._load(namespace, name)
            except ApiError as error:
                log.warning("Cannot read the ConfigMap %s/%s: %s", namespace, name, error)
                await asyncio.sleep(_RETRY_SECONDS)
            except Exception:  # Cycles wait for the history, and fair shares matter less than running jobs.
                log.exception("Cannot read the ConfigMap %s/%s, so past use of GPUs is forgotten", namespace, name)
                self.loaded = True
        saved = self._usage
        while True:
            await asyncio.sleep(_SAVE_EVERY_SECONDS)
            if (usage := self._usage) is not saved:
                try:
                    await self._save(namespace, name, usage)
                    saved = usage
                except ApiError as error:
                    log.warning("Cannot write the ConfigMap %s/%s: %s", namespace, name, error)
                except Exception:
                    log.exception("Cannot write the ConfigMap %s/%s", namespace, name)

    async def _load(self, namespace: str, name: str) -> None:
        try:
            stored = ConfigMap.model_validate(await self._client.get(ConfigMap, namespace, name))
            self._usage = _JSON.validate_json(stored.data.get(_KEY, ""))
        except ApiError as error:
            if error.status != 404:
                raise
        except ValidationError:
            log.warning("The ConfigMap %s/%s is unreadable, so past use of GPUs is forgotten", namespace, name)
        self.loaded = True
        self._cache.changed.set()

    async def _save(self, namespace: str, name: str, usage: Usage) -> None:
        data = {"data": {_KEY: _JSON.dump_json(usage).decode()}}
        try:
            await self._client.merge(ConfigMap, namespace, name, data)
        except ApiError as error:
            if error.status != 404:
                raise
            # The policy's ConfigMap owns this one, so that uninstalling the Helm release deletes both.
            owners = [each.reference().dump() for each in self._cache.policy_source or ()]
            await self._client.create(
                ConfigMap, namespace, {"metadata": {"name": name, "ownerReferences": owners}} | data
            )
