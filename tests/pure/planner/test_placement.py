import random

import pytest

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.model import Horizon, Stay
from sublet.planner.placement import arrange, free_slots, place
from tests.pure.planner.build import job, node, pod, snapshot


@pytest.mark.parametrize("when", [Horizon.NOW, Horizon.AFTER_TERMINATIONS])
def test_the_fast_path_places_a_gang_where_the_general_one_would(when):
    dice, placed = random.Random(0), 0
    for _ in range(500):
        types = dice.choice(["a", "ab"])
        nodes = [
            node(f"n{n}", dice.choice([2, 4, 8]), labels={"nvidia.com/gpu.product": dice.choice(types)})
            for n in range(6)
        ]
        pods = [
            pod(
                f"p{n}",
                dice.choice(nodes).name,
                dice.randrange(3),
                dice.choice([0, 3000]),
                stay=dice.choice(list(Stay)),
            )
            for n in range(8)
        ]
        capacity = ClusterCapacity(snapshot(nodes=nodes, pods=pods))
        gang = job(workers=dice.randint(1, 4), gpus=dice.randrange(3), cpu=dice.choice([0, 2000]))
        nodes = place(capacity, gang, when)
        assert nodes == arrange(capacity, gang, free_slots(capacity, gang, when))
        placed += nodes is not None
    assert placed > 300
