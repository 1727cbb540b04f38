"""Answers the admission reviews of evictions. A notebook's eviction is refused with 429 until its variables are saved.

Any replica may be asked, and only the leader saves. So this only notes the request on the pod, and reads the outcome
from the GpuLoan. It leaves the eviction itself to the client, which may change its mind.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Any

from sublet import clock
from sublet.api import names
from sublet.api.base import Json
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError, Client
from sublet.cluster.parsing import read
from sublet.cluster.pod import Pod
from sublet.notebooks.admission.webhook import answer
from sublet.notebooks.discovery import notebook_of
from sublet.notebooks.eligibility.eviction import Eviction, eviction_of, waiting_eviction
from sublet.notebooks.model import Notebook

log = logging.getLogger(__name__)

KIND = "Eviction"
# The API server waits 5 seconds for the webhook.
_ANSWER_SECONDS, _SEAL_SECONDS = 4, 3
_POLL_SECONDS = 0.05
_CODE, _REASON = 429, "TooManyRequests"

_Runner = Callable[[Coroutine[Any, Any, str | None]], Awaitable[str | None]]


class Evictions:
    def __init__(self, cache: Cache, client: Client, on_clients_loop: _Runner) -> None:
        """The webhook has a thread of its own, so `on_clients_loop` runs whatever sends requests."""
        self._cache, self._client, self._on_clients_loop = cache, client, on_clients_loop

    async def review(self, body: Json) -> Json:
        request = body["request"]
        message = await self._refusal(request["namespace"], request["name"]) if self._may_wait(request) else None
        status = {"code": _CODE, "reason": _REASON, "message": message}
        return answer(request, {"allowed": False, "status": status} if message else {"allowed": True})

    def _may_wait(self, request: Json) -> bool:
        """This reads only the cache, so that the eviction of any other pod is allowed at once."""
        # `kubectl drain --dry-run=server` marks the eviction's options as a dry run, and not the request.
        options = request["object"].get("deleteOptions") or {}
        pod = self._cache.pods.get(request["namespace"], request["name"])
        if pod is None or request.get("dryRun") or options.get("dryRun"):
            return False
        return (options.get("preconditions") or {}).get("uid") in (None, pod.uid) and self._waiting(pod) is not None

    async def _refusal(self, namespace: str, name: str) -> str | None:
        """Returns why the eviction must wait, or None to allow it."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await self._on_clients_loop(self._refuse(namespace, name))
        except (ApiError, TimeoutError) as error:
            why = error.loggable if isinstance(error, ApiError) else "the API server did not answer"
            log.warning("Cannot note the eviction of %s/%s: %s", namespace, name, why)
            return self._refuse_unnoted(namespace, name)

    async def _refuse(self, namespace: str, name: str) -> str | None:
        began = time.monotonic()
        # If this replica's cache lacked an earlier note, the wait would start anew with each request.
        pod = read(Pod, await self._client.get(Pod, namespace, name))
        if (eviction := self._waiting(pod)) is None:
            return None
        asks_rarely = (earlier := self._noted(pod)) is not None and clock.now() >= earlier.expected_until
        if refused := await self._refused_anyway(pod):
            return refused
        note = json.dumps(eviction.refusals.dump())
        changes = {"metadata": {"uid": pod.uid, "annotations": {names.EVICTION_ANNOTATION: note}}}
        pod = read(Pod, await self._client.merge(Pod, namespace, name, changes))
        if pod.metadata.annotations.get(names.EVICTION_ANNOTATION) != note:
            return None  # Another webhook has removed the note, so nothing would bound the wait.
        # A client that asks rarely finds the last seal expired, and would miss the next one too if it went away now.
        while asks_rarely and self._is_saved(pod) and time.monotonic() < began + _SEAL_SECONDS:
            await asyncio.sleep(_POLL_SECONDS)
            if self._waiting(pod) is None:
                return None
        return _message(eviction)

    def _refuse_unnoted(self, namespace: str, name: str) -> str | None:
        """A wait that is already noted is bounded, and so can go on. Without a note, none may begin."""
        pod = self._cache.pods.get(namespace, name)
        noted = self._noted(pod) if pod and self._waiting(pod) else None
        return _message(noted) if noted else None

    async def _refused_anyway(self, pod: Pod) -> str | None:
        """Returns why a PodDisruptionBudget or another webhook makes the eviction wait, if one does.

        That can last for days, during which the notebook must stay usable. So Sublet's own wait begins only afterwards.
        """
        try:
            await self._client.try_eviction(Pod, pod.namespace, pod.name)
        except ApiError as error:
            if error.reason == _REASON:  # The 429 with which the API server sheds load has no reason.
                return f"Sublet will save this notebook once nothing else holds up its eviction: {error}"
        return None

    def _notebook(self, pod: Pod) -> Notebook | None:
        """Returns the pod's notebook, with `pod` in place of the cache's copy of it."""
        notebook = notebook_of(self._cache, pod)
        return notebook and replace(notebook, pods=tuple(pod if p.uid == pod.uid else p for p in notebook.pods))

    def _waiting(self, pod: Pod) -> Eviction | None:
        notebook = self._notebook(pod)
        return waiting_eviction(notebook, pod, clock.now()) if notebook else None

    def _noted(self, pod: Pod) -> Eviction | None:
        notebook = self._notebook(pod)
        return eviction_of(notebook, clock.now()) if notebook else None

    def _is_saved(self, pod: Pod) -> bool:
        notebook = self._notebook(pod)
        return notebook is not None and notebook.record.step == "Saved"


def _message(eviction: Eviction) -> str:
    left = max(0, round((eviction.due - clock.now()).total_seconds()))
    return f"Sublet is saving this notebook's variables, and lets a running cell finish first; at most {left} s remain"
