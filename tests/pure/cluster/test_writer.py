"""The writer tells errors apart by their codes and by the objects that exist, never by their messages."""

from contextlib import nullcontext

import pytest

from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.kinds import PriorityClass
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


@pytest.mark.parametrize(("named", "created"), [("new", True), ("other", False)])
async def test_a_pod_is_sent_again_while_admission_may_not_know_its_new_priority_class(named, created):
    class Lagging(Refusing):
        pods_sent = 0

        async def create(self, kind, namespace, body):
            self.pods_sent += kind is Pod
            if self.pods_sent == 1:
                raise ApiError("refused", 403)
            return body

    cache = Cache()
    writer = Writer(Lagging(403, []), cache)
    await writer.ensure(PriorityClass, "", {"metadata": {"name": "new", "resourceVersion": "1"}, "value": 1})
    with nullcontext() if created else pytest.raises(ApiError, match="refused"):
        await writer.ensure(Pod, "team", pod("made") | {"spec": {"priorityClassName": named}})
    assert (cache.pods.get("team", "a") is not None) == created
