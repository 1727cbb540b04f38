"""A failed worker's pod is kept for its logs, unless it keeps the job's next gang out of a quota."""

import pytest

from sublet.cluster.kinds import ResourceQuota
from sublet.cluster.pod import Pod
from tests.objects import GPU, resource_quota
from tests.pure.runtime.world import pass_time


@pytest.mark.parametrize(("hard", "kept"), [({"count/pods": "1"}, False), ({f"requests.{GPU}": "1"}, True)])
async def test_a_failed_pod_is_deleted_only_if_a_quota_counts_it(world, monkeypatch, hard, kept):
    world.put(ResourceQuota, "team", resource_quota("quota", hard))
    world.submit()
    await world.start()
    (failed,) = world.cache.pods
    ending = {"name": "trainer", "state": {"terminated": {"exitCode": 1}}}
    status = {"phase": "Failed", "containerStatuses": [ending]}
    world.put(Pod, "team", world.objects[Pod, "team", failed.name] | {"status": status})
    await world.until(lambda: world.status().phase == "Queued")
    pass_time(monkeypatch, 10)
    await world.until(lambda: world.status().attempt == 2)
    assert (world.cache.pods.get("team", failed.name) is not None) == kept
    assert world.status().failure.pod == (failed.name if kept else "")
