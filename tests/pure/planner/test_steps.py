"""The work of a cycle stays bounded. These tests count steps; `make bench ONLY=planner` times the same cases."""

import random
from dataclasses import replace

import pytest

from dev.bench.planner import PREEMPTIONS, blocked_queue, queues
from sublet.planner import plan
from sublet.planner.model import Quota, Start
from sublet.planner.preemption import search
from tests.pure.planner.build import at, idle, job, node, pod, running, snapshot


def starts_after(world, victims):
    left = tuple(each for each in world.admitted_workloads if each.key not in victims)
    return isinstance(plan(replace(world, admitted_workloads=left), explain=False).jobs.get("gang"), Start)


@pytest.mark.parametrize(("workers", "gpus"), [(4, 8), (24, 1)])
@pytest.mark.parametrize("case", PREEMPTIONS)
def test_room_is_made_for_a_gang_in_a_number_of_steps_that_grows_with_the_cluster(case, workers, gpus):
    world = PREEMPTIONS[case](100, workers, gpus)
    result = plan(world)
    assert starts_after(world, result.victims)
    assert not starts_after(world, sorted(result.victims)[1:])
    assert result.steps < 100 * 800


def test_a_gang_of_128_gpus_takes_the_16_cheapest_nodes_from_8000_jobs():
    world = PREEMPTIONS["plain"](1000, 16, 8)
    lost = {}
    for each in world.admitted_workloads:
        lost[each.pods[0].node] = lost.get(each.pods[0].node, 0) + (world.now - each.started).total_seconds()
    cheapest = sorted(lost, key=lost.get)[:16]
    result = plan(world)
    assert set(result.victims) == {each.key for each in world.admitted_workloads if each.pods[0].node in cheapest}
    assert result.steps < 50_000


def test_a_search_that_has_no_steps_for_comparing_prices_still_makes_room(monkeypatch):
    monkeypatch.setattr(search, "COMPARING_STEPS", 0)
    world = PREEMPTIONS["victims on 4 nodes"](100, 4, 8)
    assert starts_after(world, plan(world).victims)


def test_a_search_that_runs_out_of_steps_disturbs_nobody_and_the_gang_gets_the_reservation(monkeypatch):
    monkeypatch.setattr(search, "STAGE_STEPS", 100)
    monkeypatch.setattr(search, "STAGE_STEPS_PER_GPU", 0)
    result = plan(PREEMPTIONS["plain"](100, 4, 8))
    assert (result.victims, result.reserved) == ({}, "gang")
    assert result.steps < 10 * 800


def test_blocked_jobs_that_all_request_different_memory_take_few_more_steps_than_equal_ones():
    (_, equal), *others = queues(500)
    alike = plan(blocked_queue(200, equal))
    for name, mebibytes in others:
        result = plan(blocked_queue(200, mebibytes))
        assert result.jobs == alike.jobs, name
        assert result.steps <= 2 * alike.steps, name


def test_skipping_similar_jobs_changes_no_answer():
    """Jobs that avoid different nodes are not similar. These nodes do not exist, so that changes nothing else."""
    started = 0
    for seed in range(150):
        rng = random.Random(seed)
        cpus = [rng.choice([500, 2000, 3000, 5000, 7000, 9000]) for _ in range(rng.choice([6, 30]))]
        world = snapshot(
            *(job(f"j{n}", cpu=cpu, created=n) for n, cpu in enumerate(cpus)),
            nodes=[node(f"n{n}", 4, rng.choice([4000, 8000])) for n in range(3)],
            pods=[pod("p", "n0", rng.randint(0, 4), rng.choice([0, 3000]))],
            admitted_workloads=[running("r", "n1", cpu=rng.choice([0, 3000]), preemptible=False)],
            lenders=[idle("lab", "n2", 4, cpu=rng.choice([0, 2000]))],
            quotas=[Quota("team", "cap", {"pods": rng.choice([6, 99])}, {})],
        )
        apart = tuple(replace(each, avoid=(f"gone{n}",)) for n, each in enumerate(world.jobs))
        skipping, thorough = plan(world), plan(replace(world, jobs=apart))
        assert (skipping.jobs, skipping.reserved) == (thorough.jobs, thorough.reserved), seed
        started += any(isinstance(each, Start) for each in skipping.jobs.values())
    assert started > 50


def test_a_job_is_not_skipped_for_a_similar_one_that_may_not_preempt_its_backfiller():
    jobs = job("older", gpus=2), job("passed", gpus=2, cpu=500, created=1)
    admitted = [running("gap", "node1", backfills=("passed",)), running("ends", "node2", ends_by=at(2000))]
    result = plan(snapshot(*jobs, admitted_workloads=admitted))
    assert result.victims["gap"].key == "passed"
