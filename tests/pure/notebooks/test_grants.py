import asyncio

import pytest

from sublet.cluster.pod import Pod
from sublet.notebooks.admission.grants import Grants
from sublet.notebooks.discovery import find_notebooks
from sublet.notebooks.owners import Identity
from tests.pure.notebooks.build import cache_of, loan, raw_pod


def new(name="lab-1", **fields):
    return Pod.model_validate(raw_pod(name, nodeName=None, **fields))


def hub_pod(name, user):
    metadata = {"labels": {"component": "singleuser-server"}, "annotations": {"hub.jupyter.org/username": user}}
    return raw_pod(name, owner=None, metadata=metadata)


async def create(grants, cache, raw):
    """Admits a pod, which reaches the cache only after others have had a turn."""
    raw["spec"]["nodeName"] = None
    grant = await grants.admit(Pod.model_validate(raw), raw["metadata"]["name"])
    await asyncio.sleep(0)
    raw["metadata"].setdefault("annotations", {})["sublet.dev/admission"] = grant.admission_uid
    raw["spec"]["containers"] = raw_pod(gpus=grant.gpus)["spec"]["containers"]
    cache.pods.observe("ADDED", raw)
    return grant.gpus


async def test_pods_that_are_admitted_before_any_is_cached_share_the_cap():
    grants = Grants(cache := cache_of(policies=[{"maxGpus": 5}]))
    assert grants.decide(new("lab-9")).gpus == 2  # a dry run takes nothing
    assert await asyncio.gather(*(create(grants, cache, raw_pod(f"lab-{n}")) for n in range(4))) == [2, 2, 1, 0]


@pytest.mark.parametrize("limit", ["_RESERVATION_SECONDS", "_MAX_WAIT_SECONDS"])
async def test_a_pod_that_is_refused_after_the_webhook_shrinks_no_other(monkeypatch, limit):
    monkeypatch.setattr(f"sublet.notebooks.admission.grants.{limit}", 0.1)
    grants = Grants(cache_of(policies=[{"maxGpus": 2}]))
    await grants.admit(new("lab-7"), "never created")
    assert (await grants.admit(new(), "ticket")).gpus == 2


async def test_a_retried_creation_does_not_compete_with_itself():
    grants = Grants(cache_of(policies=[{"maxGpus": 2}]))
    await grants.admit(new(), "first")
    assert [grants.decide(new(name), with_reservations=True).gpus for name in ("lab-1", "lab-2")] == [2, 0]


def test_who_waits_and_who_starts_short():
    def gpus(pod):
        cache = cache_of(
            raw_pod("old", owner=("ReplicaSet", "web-abc")), policies=[{"maxGpus": 2, "minGpusPerNotebook": 1}]
        )
        return Grants(cache).decide(pod).gpus

    assert gpus(new()) == 1
    assert gpus(new(owner=None)) == 2
    assert gpus(new(owner=("ReplicaSet", "web-abc"))) == 0  # a rolling update
    assert gpus(Pod.model_validate(hub_pod("jupyter-a", "a") | {"spec": raw_pod(nodeName=None)["spec"]})) == 0


def test_a_pod_that_claims_to_be_a_hub_users_server_does_not_get_that_users_loan():
    identity = Identity("JupyterHub", "a", server="")
    record = loan(step="Lent", gpusGranted=0, podName="jupyter-a")
    record = record.replace(
        spec=identity.spec("nvidia.com/gpu"), metadata=record.metadata.replace(name=identity.loan_name)
    )
    cache = cache_of(hub_pod("forged", "a"), hub_pod("jupyter-a", "a"), record=record)
    assert {each.name: each.loan is not None for each in find_notebooks(cache)} == {"forged": False, "jupyter-a": True}
    assert Grants(cache).decide(Pod.model_validate(hub_pod("forged", "a"))).gpus == 2


@pytest.mark.parametrize(
    ("first", "second"), [(("a-b", "c"), ("a", "b-c")), (("zoë", ""), ("zoé", "")), (("A", ""), ("a", ""))]
)
def test_hub_names_that_look_alike_have_different_loans(first, second):
    names = {Identity("JupyterHub", user, server=server).loan_name for user, server in (first, second)}
    assert len(names) == 2
    assert all(name.isascii() and name.islower() for name in names)


async def test_each_hub_user_has_a_cap_of_their_own():
    grants = Grants(cache := cache_of(hub_pod("first", "ada"), admin="defaults: {userCap: 3, users: {eve: 1}}"))
    servers = {"second": "ada", "third": "ada", "bobs": "bob", "eves": "eve"}
    assert [await create(grants, cache, hub_pod(*server)) for server in servers.items()] == [1, 0, 2, 1]
