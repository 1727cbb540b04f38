"""A cycle that reuses settled jobs' views decides exactly what a cycle that builds every view afresh does."""

import asyncio
import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from sublet import clock
from sublet.api import GpuTrainingJob, names
from sublet.cluster import kinds
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.jobs.launch_limiter import LaunchLimiter
from sublet.jobs.snapshot.collect import JobCollector
from sublet.planner import plan
from tests.objects import GPU, claim, job, pod, priority_class, resource_quota, template
from tests.pure.runtime.world import POLICY, new_world, pass_time

SEEDS = range(int(os.environ.get("SUBLET_TEST_SEEDS", "8")))
NODES, CLAIMS, JOBS = ("node1", "node2"), ("shared", "own"), [f"job{n}" for n in range(8)]
APART = {"labelSelector": {}, "namespaceSelector": {"matchLabels": {"loud": "yes"}}, "topologyKey": kinds.HOSTNAME}
EPHEMERAL = {"volumeClaimTemplate": {"spec": claim("", storageClassName="disk")["spec"]}}
SPECS = [
    {},
    {"priorityClassName": "high"},
    {"checkpoint": {"claimName": "shared"}},
    {"checkpoint": {"claimName": "shared", "subPath": "one"}},
    {"checkpoint": {"claimName": "own"}},
    {"activeDeadlineSeconds": 40, "ttlSecondsAfterFinished": 20},
    {"template": template(volumes=[{"name": "scratch", "ephemeral": EPHEMERAL}])},
    {"template": template(affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}})},
]


def named(name, **fields):
    return {"metadata": {"name": name}} | fields


# Each function below picks one change to the cluster, as the kind, the namespace and the new object.


def a_job(dice, world, name=None):
    name = name or dice.choice(JOBS)
    if stored := world.objects.get((GpuTrainingJob, "team", name)):
        metadata = stored["metadata"] | {"generation": stored["metadata"]["generation"] + 1}
        spec = stored["spec"] | {"suspend": dice.random() < 0.3}
        return GpuTrainingJob, "team", stored | {"metadata": metadata, "spec": spec}
    return GpuTrainingJob, "team", job(name, gpusPerWorker=dice.choice([1, 1, 2]), **dice.choice(SPECS))


def a_node(dice, world, name=None):
    ready = {"type": "Ready", "status": str(name is not None or dice.random() < 0.6)}
    name = name or dice.choice(NODES)
    status = {"allocatable": {"cpu": "8", "pods": "110", GPU: "2"}, "conditions": [ready]}
    return kinds.Node, "", {"metadata": {"name": name, "labels": {kinds.HOSTNAME: name}}, "status": status}


def a_claim(dice, world, name=None):
    bound = name is not None or dice.random() < 0.5
    name = name or dice.choice(CLAIMS)
    mode = "ReadWriteMany" if name == "shared" else "ReadWriteOnce"
    return kinds.PersistentVolumeClaim, "team", claim(name, mode, volumeName=name * bound, storageClassName="disk")


def a_volume(dice, world):
    term = {"matchExpressions": [{"key": kinds.HOSTNAME, "operator": "In", "values": [dice.choice(NODES)]}]}
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    return kinds.PersistentVolume, "", named(dice.choice(CLAIMS), spec=spec)


def a_storage_class(dice, world):
    provisioner = dice.choice(["csi", "kubernetes.io/no-provisioner"])
    return kinds.StorageClass, "", named("disk", provisioner=provisioner, volumeBindingMode="WaitForFirstConsumer")


def a_foreign_pod(dice, world):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "own"}}] * dice.randrange(2)
    spec = {"nodeName": dice.choice(NODES), "priority": dice.choice([0, -5]), "volumes": volumes}
    return Pod, "team", pod("foreign", {GPU: dice.randrange(2)}, **spec)


def a_restored_worker(dice, world):
    name = dice.choice(JOBS)
    return Pod, "team", pod(f"{name}-0-abcdef", labels={names.JOB_LABEL: name}, nodeName=dice.choice(NODES))


def a_workers_exit(dice, world):
    workers = sorted(each.name for each in world.cache.pods if each.job_uid and not each.ended)
    if not workers:
        return a_job(dice, world)
    code = dice.randrange(2)
    ending = {"name": "trainer", "state": {"terminated": {"exitCode": code}}}
    status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [ending]}
    return Pod, "team", world.objects[Pod, "team", dice.choice(workers)] | {"status": status}


def a_quota(dice, world):
    return kinds.ResourceQuota, "team", resource_quota("team", {f"requests.{GPU}": dice.choice("138")})


def a_priority_class(dice, world):
    return kinds.PriorityClass, "", priority_class("high", dice.choice([5, 10]))


def a_budget(dice, world):
    selector = {"matchLabels": dice.choice([{}, {"no": "pod"}])}
    return kinds.DisruptionBudget, "team", named("budget", spec={"selector": selector})


def a_namespace(dice, world):
    return kinds.Namespace, "", {"metadata": {"name": "other", "labels": {"loud": dice.choice(["yes", "no"])}}}


def a_policy(dice, world):
    share = dice.choice(["{}", "{cap: 2}", "{allowedPriorities: []}"])
    return kinds.ConfigMap, POLICY[0], named(POLICY[1], data={"policy.yaml": f"minRunTime: 0s\ndefaults: {share}"})


CHANGES = [
    *(a_job, a_node, a_claim, a_volume, a_storage_class, a_foreign_pod, a_restored_worker, a_workers_exit),
    *(a_quota, a_priority_class, a_budget, a_namespace, a_policy),
]


def run_workers(world):
    """Does the work of kube-scheduler and the kubelets."""
    for each in world.cache.jobs:
        for worker in world.cache.pods_of(each):
            if each.status.nodes and not worker.spec.node_name:
                raw = world.objects[Pod, "team", worker.name]
                status = {"phase": "Running", "containerStatuses": [{"name": "trainer", "state": {"running": {}}}]}
                spec = raw["spec"] | {"nodeName": each.status.nodes[0]}
                world.put(Pod, "team", raw | {"spec": spec, "status": status})


class Twins:
    """Two worlds with one history. `fresh` forgets every cached view before each cycle."""

    def __init__(self, cached, fresh, monkeypatch):
        self.cached, self.fresh, self.reused, self._planned, self._uids = cached, fresh, Counter(), [], 0

        def recording_plan(snapshot, **options):
            decisions = plan(snapshot, **options)
            self._planned.append((snapshot.jobs, snapshot.admitted_workloads, snapshot.pod_usages, decisions))
            return decisions

        def counting_reuse(collector, settled, builder, reuse=JobCollector._reuse):
            self.reused[settled.view.status.phase, bool(settled.reads.claims)] += 1
            reuse(collector, settled, builder)

        monkeypatch.setattr("sublet.runtime.planning.plan", recording_plan)
        monkeypatch.setattr(JobCollector, "_reuse", counting_reuse)

    def put(self, kind, namespace, body):
        self._uids += 1
        for world in (self.cached, self.fresh):
            own = world.objects.get((kind, namespace, body["metadata"]["name"]))
            uid = own["metadata"]["uid"] if own else f"twin{self._uids}"
            world.put(kind, namespace, body | {"metadata": body["metadata"] | {"uid": uid}})

    def remove(self, kind, namespace, body):
        for world in (self.cached, self.fresh):
            world.remove(kind, namespace, body["metadata"]["name"])

    async def compare_cycles(self, cycles):
        for _ in range(cycles):
            for memo in self.fresh.jobs._collector._memos.values():
                memo.settled = None
            outcomes = []
            for world in (self.cached, self.fresh):
                run_workers(world)
                await world.run(1)
                statuses = {each.name: each.status for each in world.cache.jobs}
                outcomes.append((*self._planned.pop(), statuses, sorted(each.name for each in world.cache.pods)))
            for cached, fresh in zip(*outcomes, strict=True):
                assert cached == fresh


@pytest.mark.parametrize("seed", SEEDS)
async def test_any_history(seed, monkeypatch, caplog):
    dice = random.Random(seed)
    pass_time(monkeypatch, 0)
    async with new_world() as cached, new_world() as fresh:
        twins = Twins(cached, fresh, monkeypatch)
        for make, each in ((a_node, NODES), (a_claim, CLAIMS), (a_job, JOBS)):
            for name in each:
                twins.put(*make(dice, cached, name))
        await twins.compare_cycles(5)
        for _ in range(40):
            change = dice.choice(CHANGES)(dice, cached)
            (twins.remove if dice.random() < 0.2 else twins.put)(*change)
            pass_time(monkeypatch, dice.choice([0, 0, 0, 0, 1, 7, 31]))
            await twins.compare_cycles(dice.randint(1, 3))
    assert twins.reused.total() > 100
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("spec", SPECS)
async def test_every_kind_of_queued_job_settles_whatever_happens_to_other_pods(world, monkeypatch, spec):
    pass_time(monkeypatch, 0)
    world.node(gpus=0)
    for name in CLAIMS:
        world.put(*a_claim(None, world, name))
    for name in JOBS[:2]:
        world.submit(name, **spec)
    await world.run()
    assert [each.status.phase for each in world.cache.jobs] == ["Queued", "Queued"]
    touched = []
    monkeypatch.setattr(JobCollector, "_reconcile", lambda *call: touched.append(call))
    monkeypatch.setattr(world.jobs, "_act", lambda *call: touched.append(call))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "shared"}}]
    world.put(Pod, "team", pod("foreign", nodeName="node1", volumes=volumes))
    world.loop.cycle(clock.now())
    assert not touched


async def test_jobs_that_wait_for_their_first_dry_run_are_not_built_again_in_every_cycle(world, monkeypatch):
    answered = asyncio.Event()
    monkeypatch.setattr(world, "admit", lambda *_: answered.wait())
    for number, name in enumerate(JOBS):
        world.submit(name, env=[{"name": "SEED", "value": str(number)}])
    await world.run(2)
    with monkeypatch.context() as briefly:
        touched = []
        briefly.setattr(JobCollector, "_reconcile", lambda *call: touched.append(call))
        await world.run(2)
    assert not touched
    answered.set()
    await world.until(lambda: all(each.status.phase for each in world.cache.jobs))


async def test_one_explanation_of_a_long_queue_gives_every_job_its_status(world, monkeypatch):
    monkeypatch.setattr("sublet.cluster.low_priority_queue._MOST_STARTED", 2)
    monkeypatch.setattr("sublet.runtime.loop._SHORT_QUEUE", 0)
    monkeypatch.setattr("sublet.runtime.loop._PeriodicWork.due", False)
    for name in JOBS:
        world.submit(name, gpusPerWorker=3)
    await world.run()
    with monkeypatch.context() as briefly:
        briefly.setattr("sublet.runtime.loop._PeriodicWork.due", True)
        await world.run(1)
    assert sum(each.status.phase == "Queued" for each in world.cache.jobs) == 2
    await world.run()
    assert {each.status.reason for each in world.cache.jobs} == {"DoesNotFit"}


async def test_a_warm_up_in_parts_leaves_the_first_cycle_nothing_to_build(monkeypatch):
    monkeypatch.setattr("sublet.runtime.loop._WARM_UP_PODS", 1)
    monkeypatch.setattr("sublet.runtime.loop._WARM_UP_JOBS", 3)
    pass_time(monkeypatch, 0)
    async with new_world() as warm, new_world() as cold:
        twins = Twins(warm, cold, monkeypatch)
        for make, each in ((a_node, NODES), (a_claim, CLAIMS)):
            for name in each:
                twins.put(*make(random.Random(name), warm, name))
        for name, spec in zip(JOBS, SPECS, strict=True):
            twins.put(GpuTrainingJob, "team", job(name, **spec))
        for number in range(3):
            twins.put(Pod, "other", pod(f"service{number}", {"cpu": 2}, nodeName=NODES[0]))
        await warm.loop.warm_up()
        await twins.compare_cycles(1)
        assert twins.reused.total() == len(JOBS)
        await twins.compare_cycles(5)


async def test_a_deferred_gpu_count_is_written_once_launches_are_no_longer_backed_up(world, monkeypatch):
    pass_time(monkeypatch, 0)
    world.submit()
    await world.run()
    monkeypatch.setattr(LaunchLimiter, "backed_up", True)
    (worker,) = world.cache.pods
    raw = world.objects[Pod, "team", worker.name]
    world.put(Pod, "team", raw | {"spec": raw["spec"] | {"nodeName": "node1"}})
    await world.run()
    assert world.status().gpus.allocated == 0
    monkeypatch.setattr(LaunchLimiter, "backed_up", False)
    await world.run()
    assert world.status().gpus.allocated == 1


async def test_a_settled_job_is_no_victim_while_its_writes_fail(world, monkeypatch):
    pass_time(monkeypatch, 0)
    world.submit(preemptible=True)
    await world.start()
    collector, preemptible = world.jobs._collector, []
    for seconds in (0, 0, 0, 61):
        await world.run()
        preemptible.append(collector.views[0].workload.preemptible)
        with suppress(ApiError), collector.status_writes.attempt(world.cache.jobs.get("team", "train")):
            raise ApiError("refused", 403)
        pass_time(monkeypatch, seconds)
    await world.run()
    assert [*preemptible, collector.views[0].workload.preemptible] == [True, True, True, False, True]
