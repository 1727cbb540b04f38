from datetime import timedelta

from sublet.planner import plan
from sublet.planner.estimates import RunTimes
from sublet.planner.model import Quota
from tests.pure.planner.build import GPU, at, job, node, pod, running, snapshot


def firm(name, on, **fields):
    return running(name, on, preemptible=False, **fields)


def lasting(name, seconds, **fields):
    return job(name, time_limit=timedelta(seconds=seconds), **fields)


BOTH = [firm("one", "node1", ends_by=at(2000)), firm("two", "node2", ends_by=at(3000))]


def test_deadlines_are_played_forward_in_the_order_of_the_queue():
    jobs = [lasting("a", 500, gpus=2), lasting("b", 100, workers=4, created=1), job("c", gpus=2, created=2)]
    jobs += [job("d", workers=4, created=3), job("never", gpus=9)]
    assert plan(snapshot(*jobs, admitted_workloads=BOTH)).estimates == {"a": at(2000), "b": at(3000), "c": at(3100)}


def test_without_deadlines_or_history_there_is_no_estimate():
    assert not plan(snapshot(job(), admitted_workloads=[firm("one", "node1")], pods=[pod("p", "node2", 2)])).estimates


def test_recent_jobs_that_ran_as_long_are_a_basis():
    def estimates(seconds, number):
        history = RunTimes()
        for _ in range(number):
            history.add("other", seconds)
        world = snapshot(job(), nodes=[node("n")], admitted_workloads=[firm("one", "n")], run_times=history.sorted)
        return plan(world).estimates

    assert estimates(5000, 10) == {"train": at(5000)}
    assert estimates(5000, 9) == estimates(500, 50) == {}


def test_a_job_that_waits_for_its_quota_waits_for_its_own_namespace():
    gangs = [firm("own", "node1", ends_by=at(9000)), firm("far", "node2", ends_by=at(2000), namespace="other")]
    world = snapshot(job(), admitted_workloads=gangs, quotas=[Quota("team", "q", {f"requests.{GPU}": 2}, {})])
    assert plan(world).estimates == {"train": at(9000)}


def test_a_job_that_lacks_something_else_gets_none():
    assert not plan(snapshot(job(cpu=4000), nodes=[node("n")], pods=[pod("hog", "n", cpu=6000)])).estimates


def test_a_job_that_will_preempt_starts_when_the_minimum_run_time_is_over():
    world = snapshot(job(priority=1), nodes=[node("n")], admitted_workloads=[running("new", "n", started=990)])
    assert plan(world).estimates == {"train": at(1050)}
