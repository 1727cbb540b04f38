"""Nodes that come and go, and nodes on which a job has failed."""

import pytest

from tests.objects import GPU, pod
from tests.pure.planner.build import at
from tests.pure.snapshot.world import World, job, node

NOT_READY = {"status": node("big", 8)["status"] | {"conditions": [{"type": "Ready", "status": "Unknown"}]}}


@pytest.mark.parametrize(
    "worse",
    [
        node("big", 8) | NOT_READY,
        node("big", 8, unschedulable=True),
        node("big", 8, taints=[{"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"}]),
        node("big", 0),
        None,
    ],
)
def test_a_node_that_flaps_changes_only_the_head_of_the_queue_until_it_stays_away(worse):
    world = World(node("big", 8), node("small"), *(pod(n, {GPU: 2}, nodeName=n) for n in ("big", "small")))
    world.queue(*(job(f"j{n}", gpus=(2, 8, 16)[n % 3] + 6 * (n % 3 == 0)) for n in range(150)))

    def changed():
        after = world.plan()
        assert world.seconds > 2000 or after.positions == before.positions
        return sum(after.jobs[name] != wait for name, wait in before.jobs.items())

    before = world.plan()
    world.add(worse) if worse else world.remove(node("big"))
    assert 0 < changed() <= 20
    assert world.answer("j0").startswith("DoesNotFit")
    world.seconds += 3600
    assert changed() == 150


def test_a_pod_that_cannot_be_killed_holds_only_its_own_gpus():
    stuck = pod("stuck", {GPU: 2}, nodeName="n1")
    stuck["metadata"]["deletionTimestamp"] = at(990)
    world = World(node("n1"), node("n2"), stuck).queue(job(workers=2, gpus=2), job("small", gpus=2))
    assert world.answer().startswith("WaitingForPodsToStop")
    world.seconds += 60
    assert (world.answer("small"), world.plan().reserved) == (["n2"], None)


@pytest.mark.parametrize(("never_started", "victims"), [(True, ["low"]), (None, [])])
def test_a_job_preempts_to_avoid_a_node_only_if_it_could_not_start_there(never_started, victims):
    world = World(node("bad"), node("good")).run(job("low", gpus=2, preemptible=True), "good")
    assert world.queue(job(), priority=1, avoidNodes=["bad"], neverStarted=never_started).plan().victims == victims
