import pytest

from sublet.api import NotebookGpuQuota, names
from sublet.cluster.kinds import ConfigMap
from sublet.cluster.pod import Pod
from tests.objects import quota
from tests.pure.notebooks.build import raw_pod
from tests.pure.runtime.world import POLICY, new_world


@pytest.mark.parametrize("start", [{"text": "defaults: {cap: s3cret}"}, {"text": "", "key": "policy.yml"}, None])
async def test_nothing_new_starts_until_a_policy_can_be_read(world, caplog, start):
    world.node(gpus=8)
    world.submit("old")
    await world.start("old")
    async with new_world(policy=None) as restarted:
        for (kind, namespace, _), stored in world.objects.items():
            if kind is not ConfigMap:
                restarted.put(kind, namespace, stored)
        if start:
            restarted.set_policy(**start)
        restarted.submit()
        restarted.put(NotebookGpuQuota, "team", quota())
        gated = raw_pod(nodeName=None, schedulingGates=[{"name": names.SCHEDULING_GATE}])
        restarted.put(Pod, "team", gated | {"status": {}})
        await restarted.run()
        assert (restarted.status().reason, restarted.status("old").phase) == ("PolicyUnreadable", "Running")
        assert restarted.cache.gated_pods
        assert "Nothing starts until the policy can be read" in caplog.text

        restarted.set_policy("defaults: {cap: 4}")
        await restarted.run()
        assert restarted.status().phase == "Starting"
        assert not restarted.cache.gated_pods


async def test_the_last_policy_outlives_a_bad_edit_and_its_config_map(world):
    world.set_policy("defaults: {cap: 1}")
    world.set_policy("defaults: [")
    world.remove(ConfigMap, *POLICY)
    assert world.cache.policy.defaults.cap == 1
    assert world.cache.policy_problem == "the ConfigMap system/policy does not exist"
