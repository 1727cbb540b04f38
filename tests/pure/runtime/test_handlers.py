"""Runs the real kopf against a scripted API server."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from sublet.cluster import reflector
from sublet.cluster.cache import Cache
from sublet.cluster.client import Client
from sublet.runtime import handlers

JOBS, QUOTAS, GROUP = "gputrainingjobs", "notebookgpuquotas", "sublet.dev/v1alpha1"
TOO_NEW = {"code": 504, "message": "timeout", "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}


def item(name, version, **metadata):
    metadata |= {"namespace": "team", "name": name, "uid": name, "resourceVersion": str(version)}
    return {"metadata": metadata, "spec": {}}


def listed(version, *items):
    return 200, json.dumps({"metadata": {"resourceVersion": str(version)}, "items": items})


def event(kind, body):
    return 200, json.dumps({"type": kind, "object": body})


def refusal(code):
    return code, json.dumps({"code": code, "message": "no"})


class Api:
    """Gives each kind's scripted answers in turn. After those, a list is empty and a watch stays open."""

    def __init__(self, **scripts):
        self.scripts = {JOBS: [], QUOTAS: []} | scripts
        self.asked = {JOBS: [], QUOTAS: []}
        self.methods = set()
        self.discoveries_before_crds = 0

    async def answer(self, request):
        self.methods.add(request.method)
        if (plural := request.path.rpartition("/")[2]) not in self.scripts:
            return web.json_response(self._discovery(request.path))
        self.asked[plural].append(request.query.get("resourceVersion", "list"))
        if not self.scripts[plural] and "watch" in request.query:
            await (stream := web.StreamResponse()).prepare(request)
            await asyncio.Event().wait()
            return stream
        status, body = self.scripts[plural].pop(0) if self.scripts[plural] else listed(1)
        return web.Response(status=status, text=body + "\n")

    def _discovery(self, path):
        self.discoveries_before_crds -= path == "/apis"
        version = {"groupVersion": GROUP, "version": "v1alpha1"}
        group = {"name": "sublet.dev", "versions": [version], "preferredVersion": version}
        kind = {"singularName": "", "namespaced": True, "verbs": ["list", "watch"]}
        return {
            "/api": {"versions": ["v1"]},
            "/api/v1": {"resources": [kind | {"name": "namespaces", "kind": "Namespace"}]},
            "/apis": {"groups": [group] if self.discoveries_before_crds < 0 else []},
            f"/apis/{GROUP}": {"resources": [kind | {"name": each, "kind": each} for each in self.scripts]},
        }[path]


@asynccontextmanager
async def serving(api, work=lambda: asyncio.Event().wait()):
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", api.answer)
    async with TestServer(application) as server, aiohttp.ClientSession(headers={"Connection": "close"}) as session:
        url = str(server.make_url("")).rstrip("/")
        connection = SimpleNamespace(server=url, session=lambda *each: aiohttp.ClientSession(middlewares=each))
        operator = handlers.Operator(connection, Client(url, session), Cache(), work, lambda: None)
        running = asyncio.create_task(handlers.serve(operator, "http://127.0.0.1:0/healthz"))
        try:
            yield operator
        finally:
            operator.stop.set()
            await running


async def until_it_holds(store, *names):
    async with asyncio.timeout(20):
        while {each.name for each in store} != set(names):  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(reflector, "RETRY_SECONDS", 0)


async def test_kopfs_events_reach_the_cache_and_kopf_writes_nothing():
    kopfs = item("new", 3, finalizers=["kopf.zalando.org/KopfFinalizerMarker"])
    script = [listed(2, item("old", 1)), event("ADDED", kopfs), event("DELETED", item("old", 4))]
    api = Api(**{JOBS: [*script], QUOTAS: [*script]})
    async with serving(api) as operator:
        await until_it_holds(operator.cache.jobs, "new")
        await until_it_holds(operator.cache.notebook_quotas, "new")
    assert api.methods == {"GET"}
    assert operator.task.cancelled()


@pytest.mark.parametrize(
    "expiry", [event("ERROR", {"code": 410}), refusal(410), event("ERROR", TOO_NEW), (504, json.dumps(TOO_NEW))]
)
async def test_what_was_deleted_while_a_watch_had_expired_leaves_the_cache(expiry):
    first, second = listed(2, item("vanishes", 1), item("stays", 2)), listed(9, item("stays", 2))
    api = Api(**{JOBS: [first, expiry, refusal(410), second, event("ADDED", item("new", 10))]})
    async with serving(api) as operator:
        await until_it_holds(operator.cache.jobs, "stays", "new")
    assert api.asked[JOBS][:5] == ["list", "2", "list", "list", "9"]


async def test_a_watch_resumes_after_any_failure_and_the_cache_knows_that_it_is_behind():
    failures = [*map(refusal, (401, 403, 404, 429, 500)), event("ERROR", {"code": 500}), (200, "not JSON")]
    api, behind = Api(**{JOBS: [listed(2), *failures, event("ADDED", item("new", 3))]}), []
    answer = api.answer

    async def recording(request):
        if request.path.endswith(JOBS):
            behind.append(operator.cache.jobs.behind_since is not None)
        return await answer(request)

    api.answer = recording
    async with serving(api) as operator:
        await until_it_holds(operator.cache.jobs, "new")
        assert operator.cache.jobs.behind_since is None
    assert api.asked[JOBS][:9] == ["list", *["2"] * 8]
    assert behind[:9] == [False, False, *[True] * 7]


async def test_a_job_that_is_nested_too_deeply_for_kopf_reaches_the_cache():
    status, line = event("ADDED", item("deep", 3) | {"spec": {"template": "HERE"}})
    deep = line.replace('"HERE"', '{"a":' * 5000 + "1" + "}" * 5000)
    async with serving(Api(**{JOBS: [listed(2), (status, deep), event("ADDED", item("next", 4))]})) as operator:
        await until_it_holds(operator.cache.jobs, "deep", "next")
    assert "levels deep" in operator.cache.jobs.get("team", "deep").excess


async def test_crds_that_are_installed_after_the_operator_are_watched(caplog):
    api = Api(**{JOBS: [listed(2), event("ADDED", item("new", 3))]})
    api.discoveries_before_crds = 2
    async with serving(api) as operator:
        await until_it_holds(operator.cache.jobs, "new")
    assert f"does not have {GROUP}; install the CRDs" in caplog.text


async def test_a_failure_of_the_operators_work_stops_kopf_and_is_raised():
    async def work():
        raise OSError("the webhook's port is taken")

    with pytest.raises(OSError, match="port is taken"):
        async with serving(Api(), work) as operator:
            await operator.stop.wait()
