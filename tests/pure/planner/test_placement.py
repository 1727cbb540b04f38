import random

import pytest

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.model import Horizon, Stay
from sublet.planner.placement import Reservation, arrange, free_slots, place
from tests.pure.planner.build import GPU, job, node, pod, snapshot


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
        gang = job(workers=dice.choice([1, 2, 3, 4, 7, 11]), gpus=dice.randrange(3), cpu=dice.choice([0, 2000]))
        left = {each.name: {GPU: dice.randrange(4), "cpu": 8000, "pods": 9} for each in dice.sample(nodes, 2)}
        respected = [Reservation(job("holder"), 0, left, {})] * dice.randrange(2)
        nodes = place(capacity, gang, when, respected)
        assert nodes == arrange(capacity, gang, free_slots(capacity, gang, when, respected))
        placed += nodes is not None
    assert placed > 300
