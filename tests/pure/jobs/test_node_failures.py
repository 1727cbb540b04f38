"""Bad nodes, reboots, drains and wrong clocks change neither a job's outcome nor its retries."""

import json

import pytest

from sublet.jobs.lifecycle.teardown import teardown
from sublet.jobs.snapshot import pending
from tests.pure.jobs.build import GONE, RUNNING, after, down, exited, gang_of, waiting
from tests.pure.planner.build import at

STARTING = {"phase": "Starting"}
HALTED = {"spec": {"activeDeadlineSeconds": 1}}
REFUSED = {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}}
OUT_OF_SERVICE = [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]
SKEWS = pytest.mark.parametrize("skew", [-2400, 0, 2400])


def mounting(read_only):
    mount = {"name": "data", "mountPath": "/data", "readOnly": read_only}
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    return {"spec": {"containers": [{"name": "trainer", "volumeMounts": [mount]}], "volumes": [volume]}}


def deleted(deadline, more=None):
    return (more or {}) | {"metadata": {"deletionTimestamp": at(deadline), "deletionGracePeriodSeconds": 30}}


def requeued(*workers, now=60, **facts):
    """The gang once the job's next status has been written."""
    status = after(*workers, now=now, **facts)
    assert status.phase == "Queued"
    gang = gang_of(*workers, **facts)
    return type(gang).of(gang.job.replace(status=status), gang.pods, gang.find_node).seen(gang.first_seen, at(now))


def graces(gang, now=60):
    return [grace for _, grace in teardown(gang.job, gang, at(now)).delete]


@SKEWS
def test_a_node_is_given_up_by_the_operators_clock(skew):
    nodes = {"node0": down(since=skew)}
    assert after(RUNNING, nodes=nodes, seen=50, now=79).phase == "Running"
    assert after(RUNNING, nodes=nodes, seen=50, now=80).reason == "NodeLost"


@SKEWS
def test_a_worker_that_was_only_stopped_is_not_blamed_for_its_nodes_clock(skew):
    stopping = after(exited(1), RUNNING).dump()
    assert after(exited(1), (exited(143, when=55 + skew), HALTED), status=stopping).failure.worker == 0


@pytest.mark.parametrize(("code", "reason"), [(255, "Unknown"), (137, "ContainerStatusUnknown")])
def test_a_reboot_is_no_failure_even_if_a_peer_notices_it_first(code, reason):
    rebooted = exited(code, reason=reason)
    stopping = after(exited(1), RUNNING, backoffLimit=0).dump()
    for status in (after(rebooted, backoffLimit=0), after(exited(1), (rebooted, HALTED), status=stopping)):
        assert (status.reason, status.failures, status.failure) == ("NodeRestarted", 0, None)


def test_a_container_that_was_stopped_before_it_started_is_no_reboot():
    stopping = after(exited(1), waiting("ContainerCreating"), status=STARTING).dump()
    assert after(exited(1), (exited(137, 55, "ContainerStatusUnknown"), HALTED), status=stopping).failures == 1


def test_a_failure_counts_although_the_other_workers_had_to_be_deleted():
    stopping = after(exited(1), RUNNING).dump()
    assert after(exited(1), (RUNNING, deleted(90)), status=stopping).reason == "Stopping"
    assert after(exited(1), GONE, status=stopping).failures == 1


def test_a_finished_workers_pod_can_go_and_its_result_stays():
    done = {"terminated": {"exitCode": 0, "message": json.dumps({"accuracy": 0.9})}}
    partly = after(done, RUNNING).dump()
    assert "result" not in partly
    assert after(GONE, RUNNING, status=partly, nodes={"node0": None}).phase == "Running"
    status = after(GONE, exited(0), status=partly)
    assert (status.phase, status.result, status.restarts) == ("Succeeded", {"accuracy": 0.9}, 0)
    assert after(GONE, GONE, status=partly).finished_workers is None


def test_the_next_gang_avoids_the_nodes_of_workers_that_failed_or_did_not_start():
    assert after(exited(0), exited(1), status={"avoidNodes": ["old"]}).avoid_nodes == ["old", "node1"]
    assert after(RUNNING, waiting("ContainerCreating"), status=STARTING, now=900).avoid_nodes == ["node1"]
    assert after(RUNNING, status={"avoidNodes": ["old"]}).avoid_nodes == ["old"]
    assert after(exited(1), status={"avoidNodes": ["node0", "old"]}).avoid_nodes == ["node0"]


@pytest.mark.parametrize(
    ("cause", "reason"), [("ImagePullBackOff", "ImageUnavailable"), ("CreateContainerConfigError", "ConfigUnavailable")]
)
def test_a_gang_that_lacks_something_soon_frees_its_gpus_and_then_disturbs_nobody(cause, reason):
    workers = RUNNING, waiting(cause, "typo not found")
    assert after(*workers, status=STARTING, now=29).phase == "Starting"
    job = requeued(*workers, status=STARTING, now=30).job
    assert (job.status.reason, job.status.failures) == (reason, 0)
    assert "typo not found" in job.status.message
    assert [pending.may_disturb(job, at(seconds)) for seconds in (60, 1800, 3600)] == [False, False, True]


def test_a_slow_pull_is_waited_for_and_one_time_out_is_forgiven():
    assert after(waiting("ContainerCreating"), status=STARTING, now=899).phase == "Starting"
    assert after(waiting("ContainerCreating"), status=STARTING, now=900).start_problem is None
    assert after(waiting("ContainerCreating"), status=STARTING | {"setbacks": 1}, now=900).start_problem


def test_a_job_that_crashes_at_once_twice_disturbs_nobody_but_one_that_trained_first_may():
    assert after(exited(1), status={"failures": 1}, now=5).start_problem
    assert not after(exited(1), status={"failures": 1}, now=500).start_problem


def test_only_a_gang_that_never_ran_has_its_grace_period_cut():
    assert graces(requeued(RUNNING, (exited(137), REFUSED))) == [None, None]
    assert graces(requeued(RUNNING, ({}, REFUSED), status=STARTING, now=3600)) == [None, None]
    assert graces(requeued(RUNNING, ({}, REFUSED), status=STARTING, now=2)) == [5, 5]


@pytest.mark.parametrize(("pod", "spec"), [(mounting(read_only=False), {}), ({}, {"preemptible": True})])
def test_a_cut_off_worker_that_may_be_writing_is_awaited_until_its_node_is_fenced(pod, spec):
    assert graces(requeued((RUNNING, pod), nodes={"node0": down()}, **spec)) == [None]
    gang = requeued((RUNNING, deleted(90, pod)), nodes={"node0": down()}, **spec)
    assert graces(gang, now=10**6) == []
    assert pending.own_obstacle(gang.job, gang, at(10**6)).reason == "WaitingForLostNode"
    for fenced in (None, down(taints=OUT_OF_SERVICE)):
        assert graces(requeued((RUNNING, deleted(90, pod)), nodes={"node0": fenced}, **spec)) == [0]


def test_a_cut_off_worker_that_only_reads_is_given_up_after_its_grace_period():
    gang = requeued((RUNNING, deleted(90, mounting(read_only=True))), nodes={"node0": down()})
    assert (graces(gang, now=89), graces(gang, now=90)) == ([], [0])


@pytest.mark.parametrize("told", [HALTED, deleted(30)])
def test_a_pod_that_outlives_its_grace_period_by_a_minute_is_stuck(told):
    gang = gang_of((RUNNING, told))
    assert [gang.stuck(gang.pods[0], at(now)) for now in (89, 90)] == [False, True]


def test_a_command_that_the_launcher_refuses_fails_the_job_at_once():
    refusal = exited(2, invalid=True, failure={"time": 1, "output": "remove --standalone"})
    status = after(exited(1), refusal, framework="pytorch")
    assert (status.reason, status.message) == ("InvalidSpec", "spec.command: remove --standalone")
