"""A job is told which notebooks must lend before it can ever start.

Waiting for the job in one of them would deadlock.
"""

from sublet.planner import plan
from sublet.planner.model import PodUsage, Quota
from tests.pure.planner.build import GPU, job, requirements, running, snapshot


def busy(name, on, gpus, namespace="team"):
    return PodUsage(namespace, f"notebook {name}", requirements(gpus), on, doing="is running a cell")


def needs(waiting, *pods, **more):
    return plan(snapshot(waiting, pods=pods, **more)).jobs[waiting.key].needs


def test_a_job_that_takes_the_whole_cluster_needs_its_own_namespaces_notebooks_by_name():
    pods = busy("a", "node1", 1), busy("b", "node1", 1), busy("theirs", "node2", 2, "other")
    assert needs(job(workers=2, gpus=2), *pods) == ("a", "b")


def test_a_notebook_is_not_needed_if_another_end_would_do():
    other = [running("long", "node2", preemptible=False)]
    assert needs(job(gpus=2), busy("lab", "node1", 2), admitted_workloads=other) == ()
    assert needs(job(workers=3), busy("lab", "node1", 1), admitted_workloads=other) == ()


def test_a_resource_quota_can_make_it_needed():
    quota = Quota("team", "gpus", {f"requests.{GPU}": 3}, {})
    assert needs(job(gpus=2), busy("lab", "node1", 2), quotas=[quota]) == ("lab",)


def test_a_job_far_back_in_the_queue_is_told_too():
    queue = [job(f"job-{n}", workers=2, gpus=2, created=n) for n in range(60)]
    last = plan(snapshot(*queue, pods=[busy("lab", "node1", 2)])).jobs["job-59"]
    assert (last.reason, last.needs) == ("WaitingInQueue", ("lab",))
