"""The writer tells errors apart by their codes and by the objects that exist, never by their messages."""

from contextlib import nullcontext

import pytest

from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.cluster.writer import Writer


def pod(uid):
    return {"metadata": {"namespace": "team", "name": "a", "uid": uid, "resourceVersion": "1"}}


class Refusing:
    """An API server that holds these pods, and refuses every write with one status."""

    def __init__(self, status, pods):
        self.status, self.pods = status, pods

    async def create(self, *_):
        raise ApiError("refused", self.status)

    delete = create

    async def select(self, kind, namespace, fields):
        assert fields == "metadata.name=a"
        return self.pods

    async def get(self, *_):
        if not self.pods:
            raise ApiError("not found", 404)
        return self.pods[0]


@pytest.mark.parametrize(("stored", "gone"), [([], True), ([pod("successor")], True), ([pod("old")], False)])
async def test_a_conflict_on_deletion_drops_the_pod_from_the_cache_only_if_it_has_gone(stored, gone):
    cache = Cache()
    cache.pods.observe("ADDED", pod("old"))
    with nullcontext() if gone else pytest.raises(ApiError, match="refused"):
        await Writer(Refusing(409, stored), cache).delete(cache.pods.get("team", "a"))
    assert (cache.pods.get("team", "a") is None) == gone


@pytest.mark.parametrize("exists", [True, False])
async def test_a_forbidden_creation_counts_as_done_only_if_the_pod_exists(exists):
    cache = Cache()
    with nullcontext() if exists else pytest.raises(ApiError, match="refused"):
        await Writer(Refusing(403, [pod("old")] * exists), cache).ensure(Pod, "team", pod(""))
    assert (cache.pods.get("team", "a") is not None) == exists
