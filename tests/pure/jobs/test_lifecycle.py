"""Transitions that depend on the time, or on pod states that a real kubelet shows only for an instant."""

from datetime import timedelta

import pytest

from sublet.jobs.lifecycle.state_machine import STOPPING_TIMEOUT
from sublet.jobs.reports.fetch import Report
from tests.pure.jobs.build import RUNNING, after, exited
from tests.pure.planner.build import at


def usable(status):
    return next((c.status, c.reason) for c in status.conditions if c.type == "GpusUsable")


def test_a_clean_exit_after_being_told_to_stop_is_not_success():
    deleted = {"metadata": {"deletionTimestamp": at(70), "deletionGracePeriodSeconds": 30}}
    for by_the_nodes_clock in (45, -2400):
        assert after((exited(0, when=by_the_nodes_clock), deleted)).reason == "WorkerDeleted"
    shut_down = {"status": {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}}
    assert after((exited(0), shut_down)).reason == "Evicted"


def test_an_eviction_for_the_jobs_own_disk_use_counts_against_it():
    message = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."
    status = after((exited(137), {"status": {"phase": "Failed", "reason": "Evicted", "message": message}}))
    assert (status.failures, status.failure.reason, status.failure.output) == (1, "Evicted", message)


def test_a_failed_init_container_is_named():
    init = [{"name": "fetch", "state": exited(2)}]
    failure = after(({}, {"status": {"phase": "Failed", "initContainerStatuses": init}})).failure
    assert (failure.reason, failure.exit_code) == ("init container fetch: Error", 2)


def test_the_verdict_does_not_wait_for_ever_for_a_worker_to_stop():
    stopping = after(exited(1), RUNNING).dump()
    assert after(exited(1), RUNNING, status=stopping, now=61).phase == "Running"
    assert after(exited(1), RUNNING, status=stopping, now=60 + STOPPING_TIMEOUT.seconds).failures == 1


@pytest.mark.parametrize(("failures", "seconds"), [(0, 2), (3, 16), (500, 300)])
def test_the_back_off_doubles_up_to_a_bound(failures, seconds):
    status = after(exited(1), status={"failures": failures}, backoffLimit=1000)
    assert status.retry_time - at(60) == timedelta(seconds=seconds)


def test_the_active_deadline_spans_attempts_and_suspending_resets_it():
    assert after(RUNNING, activeDeadlineSeconds=100).phase == "Running"
    assert after(RUNNING, activeDeadlineSeconds=100, status={"activeSeconds": 40}).reason == "DeadlineExceeded"
    assert after(exited(1), status={"activeSeconds": 40}).active_seconds == 100
    assert after(RUNNING, suspend=True, status={"activeSeconds": 40}).active_seconds == 0


def test_gpu_totals_are_absent_until_every_worker_has_reported():
    spec = {"framework": "pytorch", "gpusPerWorker": 2}
    partial = after(RUNNING, RUNNING, reports={"0": Report(sublet=1, visible=2, used=2)}, **spec)
    assert (partial.gpus.dump(), usable(partial)) == ({"requested": 4, "allocated": 4}, ("Unknown", "NotReported"))
    whole = after(exited(0, visible=2, used=2), exited(0, visible=2, used=1), **spec)
    assert (whole.gpus.visible, whole.gpus.used, usable(whole)) == (4, 3, ("True", "AllVisible"))
    assert after(exited(0, visible=2, used=2), exited(0, visible=2), **spec).gpus.used is None


def test_a_report_that_makes_no_sense_is_ignored():
    status = after(exited(0, visible=-1, problem={"reason": "not a word"}), framework="pytorch")
    assert (status.phase, status.gpus.visible) == ("Succeeded", None)
