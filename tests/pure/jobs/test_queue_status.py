"""What the jobs of a long queue write to their status."""

from dataclasses import replace

from sublet.api.job import JobStatus
from sublet.jobs.lifecycle import transitions as change
from sublet.jobs.lifecycle.queue_status import Place
from sublet.planner import plan
from sublet.planner.model import Wait
from tests.pure.planner.build import at, job, node, running, snapshot


def statuses(world, before):
    result = plan(world)
    return {
        key: Place.of(result, key).added_to(
            change.waiting(old := before.get(key, JobStatus()), "Queued", wait.reason, wait.message, at(0)),
            old,
            world.now,
        )
        for key, wait in result.jobs.items()
        if isinstance(wait, Wait)
    }


def test_one_jobs_end_changes_few_of_ten_thousand_statuses():
    jobs = [job(f"j{n}", gpus=1 + n % 2, created=n, namespace=f"team{n % 7}") for n in range(10_000)]
    admitted_workloads = [running(f"r{n}", f"n{n}", namespace=f"team{n % 7}", preemptible=False) for n in range(20)]
    world = snapshot(
        *jobs,
        nodes=[node(f"n{n}") for n in range(20)],
        admitted_workloads=admitted_workloads,
        run_times={"": [600.0 * n for n in range(100)]},
    )
    before = statuses(world, {})
    assert all(before[key].position >= exact for key, exact in plan(world).positions.items())
    assert sum(status.estimated_start is not None for status in before.values()) == 1000
    after = statuses(replace(world, admitted_workloads=world.admitted_workloads[1:]), before)
    assert len(after) < len(before)
    assert 0 < sum(before[key] != status for key, status in after.items()) < 100
