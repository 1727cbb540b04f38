"""A large gang's pods are built a few at a time, so that it freezes nothing and fills no memory."""

import asyncio

from sublet import clock
from sublet.cluster.pod import Pod
from sublet.jobs.builder.pods import worker_pod


async def test_pods_are_built_as_they_are_sent_and_other_tasks_run_in_between(world, monkeypatch):
    built, sent, turns = [], [], 0

    def build(*arguments, **options):
        built.append(turns)
        return worker_pod(*arguments, **options)

    async def hang(verb, kind, namespace, body):
        if kind is Pod and "affinity" in body["spec"]:  # A dry run is not pinned to a node.
            sent.append(len(built))
            await asyncio.Event().wait()

    monkeypatch.setattr("sublet.jobs.actions.worker_pod", build)
    world.admit = hang
    for index in range(128):
        world.node(f"node{index}", gpus=8)
    world.submit(workers=1024, env=[{"name": f"V{n}", "value": "x"} for n in range(5000)])
    await world.run(1)
    world.loop.cycle(clock.now())
    for turns in range(1, 200):  # noqa: B007 - `build` reads it.
        await asyncio.sleep(0)
    assert world.status().phase == "Starting"
    assert sent[0] == 1
    assert len(set(built)) == len(built) == len(sent) == 16
