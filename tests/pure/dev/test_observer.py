"""Tests the observer, on which the soak's verdict depends.

Each scenario runs twice. The observer must accept it when nothing goes wrong, and name the broken promise when one
thing does.
"""

import subprocess
import sys

import pytest

from dev.faults.history import (
    EXPECTATION_LABEL,
    LACKS_CODE,
    LACKS_IMAGE,
    NEVER_ANSWERS,
    NEVER_STARTS,
    STARTS_AT_ONCE,
    History,
)
from dev.faults.observer import PROMISES, violations
from dev.paths import ROOT
from tests.pure.dev.story import GRACE, IDLE_AFTER, Story, uid

WHOLE, IN_USE, IN_VAIN, THRASHES, LOST, TEMPLATES, SAYS_WHY, CAN_DIE, ISOLATED = PROMISES
CHECKPOINT = {"claimName": "data"}
STORIES = []


def breaks(promise, words):
    return lambda tell: STORIES.append(pytest.param(tell, promise, words, id=tell.__name__))


@breaks(WHOLE, "partial gang for 31 s")
def a_worker_gets_no_node(story, wrong):
    job = story.job()
    pods = story.worker(job), story.worker(job, node=None, phase="Pending")
    story.at(31 if wrong else 29).remove(*pods)
    story.run_to_the_end(job, 2)


@breaks(WHOLE, "partial gang for 31 s")
def a_gang_loses_a_worker(story, wrong):
    first, second = story.gang(job := story.job(preemptible=True))
    story.at(5).remove(first)
    story.at(36 if wrong else 6).remove(second)
    story.run_to_the_end(job, 2)


@breaks(WHOLE, "3 pods for 2 workers")
def a_worker_is_made_twice(story, wrong):
    job = story.job()
    story.remove(*(story.worker(job) for _ in range(3 if wrong else 2)))
    story.run_to_the_end(job, 2)


@breaks(THRASHES, "was moved 9 times")
def a_job_is_moved_again_and_again(story, wrong):
    job, moves = story.job(preemptible=True), 9 if wrong else 8
    for attempt in range(1, moves + 1):
        story.preempt(job, story.gang(job, attempt), job, cause="Move")
    story.run_to_the_end(job, moves + 1)


@breaks(THRASHES, "resized 11 times")
def a_job_is_resized_again_and_again(story, wrong):
    job, shrinks = story.job(preemptible=True), 11 if wrong else 10
    for attempt in range(1, shrinks + 1):
        story.preempt(job, story.gang(job, attempt), job, cause="Shrink")
    story.run_to_the_end(job, shrinks + 1)


@breaks(THRASHES, "after its start")
def a_gang_grows(story, wrong):
    pods = story.gang(job := story.job(preemptible=True))
    story.at(5 if wrong else 40).preempt(job, pods, job, cause="Grow")
    story.run_to_the_end(job, 2)


@breaks(THRASHES, "had nowhere to go")
def a_job_is_moved(story, wrong):
    moved, large = story.job(preemptible=True), story.job("large")
    story.preempt(moved, story.gang(moved), large, cause="Move")
    story.run_to_the_end(large)
    story.at(60 if wrong else 10).run_to_the_end(moved, 2)


@breaks(WHOLE, "two gangs at once")
def the_next_gang_starts(story, wrong):
    pods = story.gang(job := story.job(preemptible=True))
    story.at(5).remove(*([] if wrong else pods))
    story.run_to_the_end(job, 2)


@breaks(IN_USE, "during a cell")
def a_long_cell_runs(story, wrong):
    story.cell(pod := story.notebook(), [], seconds=60)
    pod = story.at(30 if wrong else 60 + IDLE_AFTER).restart(pod, 2)
    story.at(80).cell(pod, [0])


@breaks(IN_USE, "restarted unasked")
def a_notebook_restarts_soon_after_a_cell(story, wrong):
    story.cell(pod := story.notebook(), [])
    if not wrong:
        story.history.note("request", notebook="lab", kind="lend")
    story.cell(story.at(5).restart(pod, 2), [0])


@breaks(IN_USE, "restarted unasked")
def a_claim_excuses_only_one_restart(story, wrong):
    pod = story.notebook()
    story.history.note("request", notebook="lab", kind="claim")
    story.cell(pod := story.at(1).restart(pod, 2), [])
    story.cell(story.at(6 if wrong else 20).restart(pod, 2), [0])


@breaks(IN_USE, "never answered a probe")
def a_notebook_cannot_be_probed(story, wrong):
    pod = story.add("Pod", "mute", metadata={"labels": {EXPECTATION_LABEL: NEVER_ANSWERS}})
    story.at(100).remove(*([pod] if wrong else []))


@breaks(IN_VAIN, "was not placed within")
def a_job_is_preempted(story, wrong):
    victim, urgent = story.job(preemptible=True), story.job("urgent")
    story.preempt(victim, story.gang(victim), urgent)
    story.at(60 if wrong else 10).run_to_the_end(urgent)
    story.run_to_the_end(victim, 2)


@breaks(IN_VAIN, "was not placed within")
def the_operator_is_down_after_a_preemption(story, wrong):
    victim, urgent = story.job(preemptible=True), story.job("urgent")
    story.preempt(victim, story.gang(victim), urgent)
    story.lasting(5 if wrong else 50, "outage", kind="kill -9")
    story.at(60).run_to_the_end(urgent)
    story.run_to_the_end(victim, 2)


@breaks(IN_VAIN, "which can never start")
def a_notebook_lends(story, wrong):
    hopeless, sound, pod = story.job("bad", expect=NEVER_STARTS), story.job(), story.notebook()
    borrower = {"uid": uid(hopeless if wrong else sound)}
    story.add("GpuLoan", "loan", status={"step": "Restarting", "podUid": uid(pod), "borrower": borrower})
    pod = story.restart(pod, 0)
    story.run_to_the_end(sound)
    story.cell(story.restart(pod, 2), [])


@breaks(IN_VAIN, "no notebook got GPUs")
def a_job_is_preempted_for_a_notebook(story, wrong):
    pod = story.restart(story.notebook(), 0)
    victim = story.job(preemptible=True)
    story.at(1).preempt(victim, story.gang(victim), None)
    story.cell(story.at(90 if wrong else 5).restart(pod, 2), [])
    story.run_to_the_end(victim, 2)


def _fails_to_pull(story, job):
    pods = story.gang(job, phase="Pending")
    story.change(pods[0], status={"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]})
    return pods


@breaks(IN_VAIN, "image had been seen to be missing")
def a_job_with_no_image_tries_again(story, wrong):
    bad, victim = story.job("bad", expect=LACKS_IMAGE, preemptible=True), story.job(preemptible=True)
    story.remove(*_fails_to_pull(story, bad))
    pods = story.at(20).gang(victim)
    story.preempt(victim, pods, bad) if wrong else story.remove(*pods)
    story.run_to_the_end(victim, 2)


@breaks(IN_VAIN, "image that cannot be pulled")
def a_job_with_no_image_holds_gpus(story, wrong):
    pods = _fails_to_pull(story, story.job(expect=LACKS_IMAGE, preemptible=True))
    story.at(900 if wrong else 35).remove(*pods)


@breaks(IN_VAIN, "code that does not exist")
def a_job_with_no_code_holds_gpus(story, wrong):
    pods = story.gang(story.job(expect=LACKS_CODE, preemptible=True), phase="Pending")
    story.at(900 if wrong else 5).remove(*pods)


@breaks(IN_VAIN, "ReadWriteOnce claim")
def two_jobs_share_a_single_node_volume(story, wrong):
    story.add("PersistentVolumeClaim", "data", spec={"accessModes": ["ReadWriteOnce"]})
    first, second = story.job(checkpoint=CHECKPOINT), story.job("second", checkpoint=CHECKPOINT)
    pods = story.gang(first)
    story.run_to_the_end(second, node="node-2" if wrong else "node-1")
    story.remove(*pods)
    story.run_to_the_end(first, 2)


@breaks(IN_VAIN, "ended as Queued")
def a_job_is_stranded(story, wrong):
    job = story.job()
    if not wrong:
        story.run_to_the_end(job)


@breaks(IN_VAIN, "was down for 100 s")
def a_lender_comes_back(story, wrong):
    story.remove(story.notebook())
    story.cell(story.at(100 if wrong else 5).notebook_pod(2), [])


@breaks(IN_VAIN, "by pods that never ran")
def a_lender_is_restarted_again_and_again(story, wrong):
    story.remove(story.notebook())
    for second in range(1, 20 if wrong else 2):
        story.at(second).remove(story.notebook_pod(2, "Pending"))
    story.cell(story.at(30).notebook_pod(2), [])


@breaks(IN_VAIN, "has 0 of its 2 GPUs at the end")
def the_gpus_come_back(story, wrong):
    story.cell(story.restart(story.notebook(), 0 if wrong else 2), [])


@breaks(LOST, "had lost the variables of cells [0]")
def variables_are_restored(story, wrong):
    story.cell(pod := story.notebook(), [])
    story.cell(story.at(20).restart(pod, 2), [] if wrong else [0])


@breaks(LOST, "before its variables were back")
def a_cell_waits_for_the_restore(story, wrong):
    story.cell(pod := story.notebook(), [])
    story.cell(pod := story.at(20).restart(pod, 2), [] if wrong else [0])
    story.at(25).cell(pod, [0, 1])


@breaks(LOST, "both wrote to team-a/data:/train")
def a_worker_that_is_cut_off_outlives_its_pod(story, wrong):
    story.train(pods := story.gang(job := story.job(checkpoint=CHECKPOINT)), 100)
    story.lasting(100, "node fault", node="node-1", kind="cut off")
    story.at(40).remove(*pods)
    story.at(41 if wrong else 100).run_to_the_end(job, 2, node="node-2")


@breaks(LOST, "both wrote to team-a/data:/best")
def two_jobs_name_one_folder(story, wrong):
    first, second = (story.job(name, checkpoint=CHECKPOINT | {"subPath": "best"}) for name in ("first", "second"))
    story.train(pods := story.gang(first, folder="best"), 5)
    story.at(2 if wrong else 5).run_to_the_end(second, folder="best")
    story.at(10).remove(*pods)
    story.run_to_the_end(first, 2, folder="best")


@breaks(LOST, "holds the checkpoints of another command")
def two_jobs_share_a_claim(story, wrong):
    story.run_to_the_end(story.job(checkpoint=CHECKPOINT))
    story.run_to_the_end(story.job("second", checkpoint=CHECKPOINT), folder="train" if wrong else None)


@breaks(LOST, "but its checkpoints are in")
def a_job_resumes(story, wrong):
    story.remove(*story.gang(job := story.job(checkpoint=CHECKPOINT)))
    story.run_to_the_end(job, 2, folder="elsewhere" if wrong else None)


@breaks(LOST, "did not get its grace period")
def a_running_gang_is_stopped(story, wrong):
    story.train(pods := story.gang(job := story.job(checkpoint=CHECKPOINT)), 14)
    deletion = {"deletionTimestamp": "soon", "deletionGracePeriodSeconds": 5 if wrong else GRACE}
    for pod in pods:
        story.at(10).change(pod, metadata=deletion)
    story.at(14).remove(*pods)
    story.run_to_the_end(job, 2)


@breaks(LOST, "is not preemptible, and was preempted")
def a_job_with_no_checkpoint_is_in_the_way(story, wrong):
    victim, urgent = story.job(**({} if wrong else {"checkpoint": CHECKPOINT})), story.job("urgent")
    story.preempt(victim, story.gang(victim), urgent)
    story.run_to_the_end(urgent)
    story.run_to_the_end(victim, 2)


@breaks(LOST, "for no cause of its own")
def a_job_with_no_checkpoint_is_restarted(story, wrong):
    story.train(pods := story.gang(job := story.job()), 10, "stopped" if wrong else "failed")
    for pod in pods:
        story.at(10).change(pod, metadata={"deletionTimestamp": "soon"})
    story.at(11).remove(*pods)
    story.run_to_the_end(job, 2)


@breaks(LOST, "was charged with 1 failures")
def a_retry_is_used_up(story, wrong):
    story.train(pods := story.gang(job := story.job(preemptible=True)), 1, "stopped" if wrong else "failed")
    story.at(1).remove(*pods)
    story.change(job, status={"failures": 1})
    story.run_to_the_end(job, 2)


@breaks(LOST, "no gang finished its work")
def workers_exit_with_code_0(story, wrong):
    story.train(story.gang(job := story.job()), 1, "stopped" if wrong else "finished")
    story.at(1).change(job, status={"phase": "Succeeded"})


@breaks(TEMPLATES, "the spec of team-a/lab was rewritten")
def a_notebooks_owner_changes(story, wrong):
    story.cell(story.notebook(), [])
    story.change(story.owner, **{"spec" if wrong else "status": {"template": {}}})


@breaks(SAYS_WHY, "with no reason")
def a_job_waits(story, wrong):
    story.change(job := story.job(), status={"message": "" if wrong else "others hold them"})
    story.at(40).run_to_the_end(job)


@breaks(SAYS_WHY, "no message in its quota's status")
def a_notebook_waits_for_its_gpus(story, wrong):
    pod = story.restart(story.notebook(), 0)
    story.change(story.quota, status={"notebooks": []} if wrong else {})
    story.cell(story.at(40).restart(pod, 2), [])


@breaks(SAYS_WHY, "names secret-plan, which belongs to another namespace")
def a_message_names_who_is_in_the_way(story, wrong):
    story.run_to_the_end(story.job("secret-plan", "team-b" if wrong else "team-a"))
    story.change(job := story.job(), status={"message": "job secret-plan holds 2"})
    story.run_to_the_end(job)


@breaks(SAYS_WHY, "names secret-plan")
def an_event_names_who_is_in_the_way(story, wrong):
    story.run_to_the_end(story.job("secret-plan", "team-b"))
    story.add("Event", "news", source={"component": "sublet" if wrong else "kubelet"}, message="job secret-plan")


@breaks(CAN_DIE, "nobody could create a pod")
def a_pod_is_created_while_the_operator_is_down(story, wrong):
    story.history.note("probe", action="create a pod", blocked=wrong)


@breaks(CAN_DIE, "has a finalizer")
def a_deletion_would_wait_for_the_operator(story, wrong):
    story.add("GpuLoan", "loan", metadata={"finalizers": ["sublet.dev/loan" if wrong else "foregroundDeletion"]})


@breaks(ISOLATED, "the operator exited by itself")
def the_operator_dies(story, wrong):
    story.history.note("crash" if wrong else "outage", message="exited by itself")


@breaks(ISOLATED, "had a node to itself")
def a_canary_is_held_up(story, wrong):
    job = story.job(expect=STARTS_AT_ONCE)
    story.at(25 if wrong else 2).run_to_the_end(job)


@breaks(ISOLATED, "must never start")
def a_forbidden_job_is_submitted(story, wrong):
    job = story.job(expect=NEVER_STARTS)
    if wrong:
        story.run_to_the_end(job)


@breaks(ISOLATED, "room was kept for")
def a_job_that_can_never_start_has_a_reservation(story, wrong):
    story.change(job := story.job(expect=NEVER_STARTS), status={"reserved": True})
    story.at(30 if wrong else 1).change(job, status={"reserved": None})


@breaks(ISOLATED, "room was kept for")
def a_pod_cannot_be_killed(story, wrong):
    stuck, other = story.gang(job := story.job(preemptible=True))
    story.change(stuck, metadata={"deletionTimestamp": "soon"})
    story.remove(other)
    story.change(job, status={"phase": "Queued", "reserved": True})
    story.at(200 if wrong else GRACE + 60).change(job, status={"reserved": None})
    story.at(200).remove(stuck)
    story.run_to_the_end(job, 2)


@breaks(ISOLATED, "held 4 GPUs under a cap of 3")
def a_job_starts_beside_a_notebook(story, wrong):
    story.history.note("limit", namespace="team-a", kind="cap", value=3 if wrong else 4)
    story.cell(story.notebook(), [])
    story.at(20).run_to_the_end(story.job())


@breaks(ISOLATED, "held 2 GPUs under a maxGpus of 1")
def a_notebook_starts_under_a_cap(story, wrong):
    story.history.note("limit", namespace="team-a", kind="maxGpus", value=1 if wrong else 2)
    story.cell(story.at(20).notebook(), [])


@pytest.mark.parametrize(("tell", "promise", "words"), STORIES)
def test_it_names_the_breach_and_accepts_the_same_story_without_it(tell, promise, words, tmp_path):
    tell(kept := Story(), wrong=False)
    assert kept.verdict() == []
    tell(broken := Story(), wrong=True)
    assert [found for found in broken.verdict() if found.startswith(promise) and words in found]
    broken.history.save(tmp_path / "history.json")
    assert violations(History.load(tmp_path / "history.json")) == broken.verdict()


def test_every_check_of_every_promise_has_a_story_that_fails_it():
    unproven = {check for checks in PROMISES.values() for check in checks}
    for each in STORIES:
        each.values[0](story := Story(), wrong=True)
        unproven = {check for check in unproven if not list(check(story.history))}
    assert not unproven


def test_it_imports_nothing_from_the_operator():
    program = "import sys, dev.faults.observer; print([name for name in sys.modules if name.startswith('sublet')])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "[]\n"
