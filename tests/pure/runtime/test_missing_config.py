"""A job whose ConfigMap is missing takes no GPUs and disturbs nobody."""

import pytest

from sublet.cluster.kinds import ConfigMap
from tests.objects import template
from tests.pure.runtime.world import pass_time

SOURCE = {"name": "settings", "key": "rate"}
USES = {
    "a variable": {"env": [{"name": "RATE", "valueFrom": {"configMapKeyRef": SOURCE}}]},
    "a volume": {"template": template(volumes=[{"name": "v", "configMap": {"name": "settings", "items": [SOURCE]}}])},
    "an init container": {
        "template": template(initContainers=[{"name": "i", "image": "i", "envFrom": [{"configMapRef": SOURCE}]}])
    },
}


@pytest.mark.parametrize("spec", USES.values(), ids=USES)
async def test_a_job_waits_for_a_config_map_and_its_key(world, monkeypatch, spec):
    world.submit(**spec)
    pass_time(monkeypatch, seconds=40)
    await world.until(lambda: "settings does not exist" in world.status().message)
    world.put(ConfigMap, "team", {"metadata": {"name": "settings"}, "data": {"other": "1"}})
    pass_time(monkeypatch, seconds=40)
    await world.until(lambda: "has no key rate" in world.status().message)
    assert (world.status().reason, world.status().attempt) == ("ConfigUnavailable", 0)
    world.put(ConfigMap, "team", {"metadata": {"name": "settings"}, "data": {"rate": "1"}})
    pass_time(monkeypatch, seconds=40)
    await world.until(lambda: world.status().phase == "Starting")
