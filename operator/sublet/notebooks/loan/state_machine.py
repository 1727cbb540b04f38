"""The loan's state machine: `transition` turns a GpuLoan's status and an event into the next status. Pure.

A running pod cannot change its GPUs, so both lending them and giving them back are a restart, which is called a move:

    Kept -> Saving -> Saved -> Restarting -> (Stopped -> Restarting ->) Restoring -> Lent, and the same way back

TRANSITIONS, at the end of this file, lists each event with the steps that it can leave and enter. A step is recorded
before its work is done, so the operator can die at any instant. If something else ends the pod or its server on the
way, the move still goes on to Restoring, so that no save is forgotten. An eviction is a move that expects this.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from sublet.api.base import Json
from sublet.api.loan import Borrower, Cause, LoanStatus, Move, Obstacle, Pin, Save, Step
from sublet.api.reasons import Reason
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import crashing, running_since
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.eligibility.eviction import CLOCK_TOLERANCE
from sublet.notebooks.model import Notebook
from sublet.notebooks.snapshot import scheduling_fields
from sublet.planner.model import Resize
from sublet.text import count, printable

# An owner that has made no new pod this long after the old one's end has been scaled down, or is being refused.
_OWNER_TIMEOUT = timedelta(seconds=45)
_FIRST_BACKOFF = timedelta(minutes=2)
_MAX_DOUBLINGS = 9


class IllegalTransition(Exception):
    """An event was reported in a step, or led to one, that TRANSITIONS does not list for it. This is a bug."""


def transition(status: LoanStatus, event: "Event", notebook: Notebook, now: datetime) -> LoanStatus:
    """Returns the status after the event. If the event changes nothing, it returns `status` itself."""
    (sources, targets), before = TRANSITIONS[type(event)], _effective_step(status)
    if before not in sources:
        raise IllegalTransition(f"{type(event).__name__} cannot happen in the step {before}")
    result = event.apply(_Loan(status, notebook, now)).status
    if result.step not in (targets or {status.step}):
        raise IllegalTransition(f"{type(event).__name__} cannot lead from {before} to {result.step}")
    return result


def _effective_step(status: LoanStatus) -> Step:
    """A status that was edited by hand can have a step that contradicts its `move`. The `move` is believed."""
    if status.move:
        return "Saved" if status.step in _AT_REST else status.step
    return "Lent" if status.step == "Lent" else "Kept"


@dataclass(frozen=True)
class _Loan:
    """A status, with the facts that a transition may read. Each method returns a changed copy."""

    status: LoanStatus
    notebook: Notebook
    now: datetime

    @property
    def move(self) -> Move:
        assert self.status.move
        return self.status.move

    @property
    def save(self) -> Save:
        assert self.status.save
        return self.status.save

    def set(self, **changes: Any) -> Self:
        return replace(self, status=self.status.replace(**changes))

    def set_move(self, **changes: Any) -> Self:
        return self.set(move=self.move.replace(**changes))

    def set_save(self, **changes: Any) -> Self:
        return self.set(save=self.save.replace(**changes))

    def enter(self, step: Step, pod: Pod | None = None) -> Self:
        """Enters a step. If `pod` is not the pod of the last step, what was known about the old pod is dropped."""
        quota = self.notebook.quota
        loan = self.set(step=step, since=self.now, quota=quota.name if quota else self.status.quota)
        if pod and pod.uid != self.status.pod_uid:
            return loan.set(pod_name=pod.name, pod_uid=pod.uid, marks={}, last_used=None, obstacle=None)
        return loan

    def rest(self, pod: Pod | None = None) -> Self:
        """Ends any move, finished or not, and drops its save. The grant decides between Kept and Lent."""
        loan, current = self.set(move=None, save=None), pod or self.notebook.pod
        if self.status.gpus_granted is None:
            return loan.forget_cause().set(last_pod=None).enter("Kept", pod)
        return (loan.set(last_pod=scheduling_fields(current)) if current else loan).enter("Lent", pod)

    def forget_cause(self) -> Self:
        """Drops why, for whom, where and when the GPUs were lent."""
        return self.set(cause=None, borrower=None, lent_on=None, lent_at=None)

    def count_failure(self, why: str) -> Self:
        """Counts a restart that did not have its effect. A move counts once, however much goes wrong in it."""
        move = self.status.move
        failures = self.status.failed_restarts + (0 if move and move.failed else 1)
        return self.set(failed_restarts=failures, last_failure=printable(why), move=move and move.replace(failed=True))

    def back_off(self, why: str) -> Self:
        """Counts a failure, and delays the next restart by a time that doubles with each failure in a row."""
        loan = self.count_failure(why)
        pause = _FIRST_BACKOFF * 2 ** min(max(loan.status.failed_restarts - 1, 0), _MAX_DOUBLINGS)
        return loan.set(obstacle=Obstacle.until(self.now + pause, Reason.RESTARTS_FAILED, why))

    def clear_failures(self) -> Self:
        return self.set(failed_restarts=0, last_failure=None)

    @property
    def backoff(self) -> Obstacle | None:
        obstacle = self.status.obstacle
        # No obstacle but a failed restart outlasts the move in which it arose.
        return obstacle if obstacle and obstacle.reason == Reason.RESTARTS_FAILED else None

    def await_pod(self, grace_seconds: float = 0) -> Self:
        """Sets the time by which the owner must have made the next pod."""
        return self.set_move(due=self.now + timedelta(seconds=grace_seconds) + _OWNER_TIMEOUT)

    def reserve(self, resize: Resize) -> Self:
        """Records the size of the next pod, and the room that the planner keeps for it."""
        requests, quota_usage = dict(resize.requirements.requests), dict(resize.requirements.quota_usage)
        gpus = requests.get(self.notebook.resource, 0)
        return self.set_move(to_gpus=gpus, stop=not requests, node=resize.node, requests=requests, charge=quota_usage)

    def follow_plan(self, pod: Pod, resize: Resize, lends: Cause | None) -> Self:
        """Reserves the next pod's room and, if that pod is smaller, records why and for whom."""
        loan, job = self.reserve(resize), resize.borrower
        if loan.move.to_gpus > loan.move.from_gpus:
            return loan.set(borrower=None)
        if loan.move.to_gpus == loan.move.from_gpus:  # It only changes its node.
            return loan
        name = job.name if job and job.namespace == self.notebook.namespace else None
        borrower = Borrower.of("" if job.notebook else job.key, name, pod=job.foreign) if job else None
        cause = lends if job or lends != "Job" else "Cap"
        lent_at = self.status.lent_at if self.status.lending else self.now.replace(microsecond=0)
        return loan.set(borrower=borrower, cause=cause, lent_on=pod.spec.node_name, lent_at=lent_at)

    def interrupt(self, granted: int | None, what: str) -> Self:
        """Leaves the notebook with the GPUs that it had. The save may have caused this, so it counts as a failure."""
        loan = self.set_move(to_gpus=self.move.from_gpus, stop=False, interrupted=True)
        if not loan.move.evicted:
            loan = loan.count_failure(f"{what} while Sublet was saving it; check its memory limit and its events")
        loan = loan.set(gpus_granted=granted, obstacle=None)
        return loan.forget_cause() if granted is None else loan

    def observe(self, pod: Pod, activity: Activity) -> Self:
        requested = self.notebook.requested(pod)
        return self.set(gpus_requested=requested, last_used=activity.last_used, marks=dict(activity.marks))


class Event(ABC):
    """Something that has happened to a notebook, or that Sublet is about to do to it."""

    @abstractmethod
    def apply(self, loan: _Loan) -> _Loan: ...


# Saving


@dataclass(frozen=True)
class MoveBegan(Event):
    """The planner wants the notebook resized, and its next pod has passed the checks."""

    pod: Pod
    activity: Activity
    resize: Resize
    lends: Cause | None
    forced: bool
    save_id: str

    def apply(self, loan: _Loan) -> _Loan:
        pod, gpus = self.pod, loan.notebook.gpus(self.pod)
        move = Move(from_gpus=gpus, to_gpus=gpus, crashed=crashing(pod))
        loan = loan.set(move=move, save=Save(id=self.save_id, server_started=running_since(pod)))
        loan = loan.follow_plan(pod, self.resize, self.lends)
        loan = loan.set_move(forced=self.forced and loan.move.to_gpus < gpus)
        return loan.enter("Saving", pod).observe(pod, self.activity)


@dataclass(frozen=True)
class MoveRefused(Event):
    """The planner wants the notebook resized, but its next pod would not start."""

    pod: Pod
    activity: Activity
    obstacle: Obstacle

    def apply(self, loan: _Loan) -> _Loan:
        return loan.rest(self.pod).observe(self.pod, self.activity).set(obstacle=self.obstacle)


class UsedBeforeSave(Event):
    """The user came back between the last probe and the save."""

    def apply(self, loan: _Loan) -> _Loan:
        return loan.rest().set(last_used=loan.now)


@dataclass(frozen=True)
class SaveFailed(Event):
    """The variables could not be saved."""

    obstacle: Obstacle
    marks: Mapping[str, str]

    def apply(self, loan: _Loan) -> _Loan:
        return loan.rest().set(obstacle=self.obstacle, marks=dict(self.marks or loan.status.marks))


@dataclass(frozen=True)
class SaveFinished(Event):
    """The variables are saved, or there were none to save."""

    path: str | None
    skipped: Sequence[str]
    marks: Mapping[str, str]

    def apply(self, loan: _Loan) -> _Loan:
        skipped = [printable(item, 200) for item in self.skipped]
        loan = loan.set_save(path=self.path, skipped=skipped, time=loan.status.since)
        return loan.enter("Saved").set(marks=dict(self.marks), obstacle=None)


@dataclass(frozen=True)
class CalledOff(Event):
    """The notebook was used, the planner no longer wants the move, or the pod could not be ended."""

    pod: Pod
    obstacle: Obstacle | None = None
    failure: str | None = None
    """What went wrong, if this counts as a failed restart."""

    def apply(self, loan: _Loan) -> _Loan:
        return self._undo(loan).rest()

    def _undo(self, loan: _Loan) -> _Loan:
        loan = loan.set(move=None, obstacle=self.obstacle, gpus_granted=loan.notebook.grant_before_restart(self.pod))
        return loan.back_off(self.failure) if self.failure is not None else loan


class CallOffPostponed(CalledOff):
    """The move should be called off, but the server does not answer, so the save may be all that is left."""

    def apply(self, loan: _Loan) -> _Loan:
        move = loan.move.replace(taken_down=False, owner_stopped=False, due=None, evictable_until=None)
        return self._undo(loan).set(move=move).enter("Saved")


@dataclass(frozen=True)
class SaveDiscarded(Event):
    """The save of a move that was called off has been deleted."""

    marks: Mapping[str, str]

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set(marks=dict(self.marks))


# Saving for an eviction


@dataclass(frozen=True)
class EvictionBegan(Event):
    """An eviction waits for a save. It takes over a move that has begun, together with that move's save."""

    pod: Pod
    activity: Activity | None
    save_id: str

    def apply(self, loan: _Loan) -> _Loan:
        pod, gpus, under_way = self.pod, loan.notebook.gpus(self.pod), loan.status.move is not None
        loan = loan.set(move=Move(from_gpus=gpus, to_gpus=gpus, evicted=True), obstacle=None)
        if loan.status.gpus_granted is None:
            loan = loan.forget_cause()
        if under_way:
            return loan if loan.status.step == "Saved" else loan.enter("Saving")
        assert self.activity
        loan = loan.set(save=Save(id=self.save_id, server_started=running_since(pod)))
        return loan.enter("Saving", pod).observe(pod, self.activity)


@dataclass(frozen=True)
class SaveMissed(Event):
    """The user got in the way of a save, or saving or sealing failed. Any earlier save stands."""

    marks: Mapping[str, str]
    failure: str | None = None

    def apply(self, loan: _Loan) -> _Loan:
        loan = loan.set(marks=dict(self.marks or loan.status.marks))
        if self.failure is not None:
            loan = loan.set_move(failed_saves=loan.move.failed_saves + 1)
        if loan.move.saving_given_up and not loan.save.path:
            loan = loan.set_save(skipped=[printable(f"any variable ({self.failure})", 200)])
        return loan.enter("Saved") if loan.save.path or loan.move.saving_given_up else loan


class InterruptingCells(Event):
    """The eviction can wait no longer for the running cells, and Sublet is about to interrupt them."""

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set_move(cells_interrupted=True)


@dataclass(frozen=True)
class SaveOutdated(Event):
    """The notebook has been used since its save, or a kernel that the save left out has become idle."""

    marks: Mapping[str, str]

    def apply(self, loan: _Loan) -> _Loan:
        loan = loan.set_move(evictable_until=None).set_save(path=loan.save.path or None)
        return loan.set(marks=dict(self.marks)).enter("Saving")


@dataclass(frozen=True)
class PodReleased(Event):
    """The save is current and the kernels are sealed, or Sublet has given up. The webhook lets an eviction through."""

    until: datetime
    marks: Mapping[str, str]

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set_move(evictable_until=self.until).set(marks=dict(self.marks))


class ReleaseExpired(Event):
    """No eviction has come, and Sublet is about to lift the seal."""

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set_move(evictable_until=None)


# Ending the old pod


@dataclass(frozen=True)
class Committed(Event):
    """Every notebook that the plan needs has saved. From here the webhook gives the next pod the new grant."""

    pod: Pod
    resize: Resize
    lends: Cause | None
    handled: Sequence[str]

    def apply(self, loan: _Loan) -> _Loan:
        pod = self.pod
        loan = loan.follow_plan(pod, self.resize, self.lends).set_move(pod=scheduling_fields(pod))
        gpus = loan.move.to_gpus
        loan = loan.set(gpus_granted=gpus if gpus < loan.notebook.requested(pod) else None, handled=list(self.handled))
        return loan.await_pod(pod.spec.termination_grace_period_seconds).enter("Restarting")


@dataclass(frozen=True)
class SealAttempted(Event):
    """Sublet has run code in the kernels to seal them, which must not be taken for use."""

    marks: Mapping[str, str]

    def apply(self, loan: _Loan) -> _Loan:
        return loan if self.marks == loan.status.marks else loan.set(marks=dict(self.marks))


@dataclass(frozen=True)
class EndingPod(Event):
    """The last checks have passed, and Sublet is about to end the old pod."""

    pod: Pod
    stops_owner: bool
    settings: Json | None = None

    def apply(self, loan: _Loan) -> _Loan:
        loan = loan.set_move(taken_down=True, owner_stopped=self.stops_owner, settings=self.settings)
        return loan.await_pod(self.pod.spec.termination_grace_period_seconds)


class PodLost(Event):
    """Something else ended the pod. If there may be a save, it goes to whichever pod comes next, however late."""

    def apply(self, loan: _Loan) -> _Loan:
        status = loan.status
        # The operator may have died after the save had finished and before it could record that.
        unrecorded = status.step == "Saving" and not loan.move.crashed and loan.notebook.policy.state != "Discard"
        # An evicted notebook goes on even with no save, so that its user is told what was lost.
        if not (status.step == "Restoring" or loan.save.path or unrecorded or loan.move.evicted):
            return loan.rest()
        loan = loan.set_move(node=None, requests={}, charge={}, taken_down=True, owner_stopped=False, interrupted=True)
        if status.step != "Restoring":
            if (until := loan.move.evictable_until) and loan.now > until + CLOCK_TOLERANCE:
                loan = loan.set_move(evictable_until=None)  # The operator was down, so the seal may have expired.
            loan = loan.set_move(pod=status.last_pod).interrupt(status.gpus_granted, "its pod ended")
        return loan.await_pod().enter("Restarting")


@dataclass(frozen=True)
class ServerLost(Event):
    """Jupyter's container restarted in the old pod, so the save is all that is left of the variables."""

    pod: Pod

    def apply(self, loan: _Loan) -> _Loan:
        loan = loan.set_move(evicted=False, evictable_until=None)
        return loan.interrupt(loan.notebook.grant_before_restart(self.pod), "its server ended").enter("Restoring")


@dataclass(frozen=True)
class AttemptFailed(Event):
    """A request to the owner or to Jupyter failed, and will be repeated."""

    reason: Reason
    message: str

    def apply(self, loan: _Loan) -> _Loan:
        known, obstacle = loan.status.obstacle, Obstacle.until(loan.now, self.reason, self.message)
        if known and (loan.move.failed or known.message == obstacle.message):
            return loan  # the reason why a restart failed matters more, and a repeated message needs no write
        return loan.set(obstacle=obstacle)


# Starting the new pod


class NoPodExpected(Event):
    """The old pod has gone, and the owner is stopped or has made no new pod in time."""

    def apply(self, loan: _Loan) -> _Loan:
        if loan.move.stop or loan.move.interrupted:
            return loan.enter("Stopped").set(obstacle=None)
        obstacle = loan.status.obstacle
        return loan.enter("Stopped").back_off(obstacle.message if obstacle else "its owner made no new pod")


@dataclass(frozen=True)
class StartedByUser(Event):
    """Somebody other than Sublet has started a stopped notebook."""

    pod: Pod

    def apply(self, loan: _Loan) -> _Loan:
        unused = loan.move.stop and loan.status.last_used is None
        loan = _leave_stopped(loan).set_move(node=None, to_gpus=loan.notebook.gpus(self.pod), owner_stopped=False)
        loan = loan.set_move(settings=None)  # The user may have chosen others.
        why = "something starts it again after each stop, and nobody uses it; use action: Shrink"
        return loan.count_failure(why) if unused else loan


@dataclass(frozen=True)
class StartingOwner(Event):
    """A stopped notebook's GPUs are free, and Sublet is about to start it."""

    resize: Resize
    handled: Sequence[str]

    def apply(self, loan: _Loan) -> _Loan:
        loan = _leave_stopped(loan).reserve(self.resize)
        return loan.set(gpus_granted=None, borrower=None, handled=list(self.handled))


def _leave_stopped(loan: _Loan) -> _Loan:
    loan = loan.set_move(stop=False, from_gpus=0, failed=False, replaced=0)
    return loan.await_pod().enter("Restarting").set(obstacle=None)


class ReplacingNewPod(Event):
    """The new pod has the wrong size or did not start, and Sublet is about to delete it."""

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set_move(replaced=loan.move.replaced + 1)


@dataclass(frozen=True)
class FellBack(Event):
    """The new pod did not start where it was planned. The move starts over, with the smaller size and on any node."""

    why: str

    def apply(self, loan: _Loan) -> _Loan:
        wanted, gpus = loan.move.to_gpus, min(loan.move.from_gpus, loan.move.to_gpus)
        loan = loan.set_move(to_gpus=gpus, node=None, charge={}, due=loan.now + 2 * _OWNER_TIMEOUT)
        loan = loan.enter("Restarting").set(gpus_granted=gpus, obstacle=None)
        return loan.back_off(self.why) if gpus < wanted else loan


@dataclass(frozen=True)
class GpusTaken(Event):
    """Other work took the GPUs while the notebook had no pod. They count as lent, so that the restore need not wait."""

    stops_owner: bool

    def apply(self, loan: _Loan) -> _Loan:
        gpus = loan.notebook.policy.min_gpus_per_notebook
        loan = loan.set_move(to_gpus=gpus, owner_stopped=self.stops_owner).await_pod()
        return loan.enter("Restarting").set(gpus_granted=gpus, cause=loan.status.cause or "Job")


@dataclass(frozen=True)
class ShrinkAbandoned(Event):
    """New pods keep coming with the GPUs that were to be lent, so this one may start with them."""

    pod: Pod

    def apply(self, loan: _Loan) -> _Loan:
        loan = loan.set_move(node=None, charge={}).enter("Restarting").set(gpus_granted=None)
        return loan.back_off(_wrong_size(loan, self.pod))


@dataclass(frozen=True)
class NewPodRunning(Event):
    """The new pod is running. If it has another size than was intended, the grant follows the pod."""

    pod: Pod

    def apply(self, loan: _Loan) -> _Loan:
        notebook, move, pod, backoff = loan.notebook, loan.move, self.pod, loan.backoff
        gpus, lent = notebook.gpus(pod), notebook.short(pod) and loan.status.lending
        loan = loan.enter("Restoring", pod)
        loan = loan.set(gpus_granted=gpus if lent else None, gpus_requested=notebook.requested(pod))
        if move.failed or move.evicted:
            return loan.set(obstacle=backoff)
        as_intended = gpus <= move.to_gpus if move.to_gpus < move.from_gpus else gpus >= move.to_gpus
        return loan.clear_failures() if as_intended else loan.back_off(_wrong_size(loan, pod))


def _wrong_size(loan: _Loan, pod: Pod) -> str:
    return (
        f"its new pod got {count(loan.notebook.gpus(pod), 'GPU')} in place of {loan.move.to_gpus}; check that the"
        " API server reaches Sublet's webhook, and that no other webhook sets GPUs"
    )


# Restoring


@dataclass(frozen=True)
class SaveFound(Event):
    """The volume holds a save that had finished, but was not recorded, when the old server ended."""

    path: str

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set_save(path=self.path)


@dataclass(frozen=True)
class RestoreBegan(Event):
    """Sublet is about to restore the save in a server in which it has not tried yet."""

    server_started: datetime | None

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set_save(server_started=self.server_started, restores=loan.save.restores + 1)


@dataclass(frozen=True)
class RestoreFinished(Event):
    """The variables are back, except for any that are named as problems."""

    pod: Pod
    problems: Sequence[str]
    marks: Mapping[str, str]

    def apply(self, loan: _Loan) -> _Loan:
        return loan.rest(self.pod).set(marks=dict(self.marks), problems=list(self.problems), obstacle=loan.backoff)


# With no move under way


@dataclass(frozen=True)
class RequestsChanged(Event):
    """The user's pins have changed, or the requests on the owner that have been answered."""

    pins: Sequence[Pin]
    handled: Sequence[str]

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set(pins=list(self.pins), handled=list(self.handled))


class Opened(RequestsChanged):
    """A notebook has something to remember, such as a pin, and its GpuLoan has no status yet."""

    def apply(self, loan: _Loan) -> _Loan:
        pod = loan.notebook.pod
        return super().apply(loan).enter("Kept", pod).set(gpus_requested=loan.notebook.requested(pod))


@dataclass(frozen=True)
class GrantChanged(Event):
    """A lender has no pod, and its GPUs have come free or been taken again. Its user may start it at any time."""

    gpus: int | None

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set(gpus_granted=self.gpus)


@dataclass(frozen=True)
class LenderRestarted(Event):
    """Somebody else has replaced a lender's pod. This is a fresh start, so earlier failures are forgotten."""

    pod: Pod

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set(gpus_granted=loan.notebook.gpus(self.pod)).clear_failures().rest(self.pod)


class ReplacingMissedPod(Event):
    """The webhook missed a lender's new pod, which asks for the lent GPUs. Sublet is about to delete it."""

    def apply(self, loan: _Loan) -> _Loan:
        why = "its new pod asked for the GPUs that are lent; check that the API server reaches Sublet's webhook"
        return loan.count_failure(why)


class ReplacingReplica(Event):
    """Sublet is about to delete one of a Deployment's unused replicas, so that the next has all its GPUs."""

    def apply(self, loan: _Loan) -> _Loan:
        # Replicas cannot be told apart, so nothing shows whether this works. Each attempt counts, which bounds them.
        why = "its Deployment's new pods keep starting with fewer GPUs than there is room for"
        return loan.count_failure(why).enter("Kept")


@dataclass(frozen=True)
class LoanEnded(Event):
    """The loan ends with no move: the notebook has its GPUs, is gone, was scaled up, or cannot be kept small."""

    pod: Pod | None = None

    def apply(self, loan: _Loan) -> _Loan:
        return loan.set(gpus_granted=None).rest(self.pod)


_AT_REST: tuple[Step, ...] = ("Kept", "Lent")
_SAME: tuple[Step, ...] = ()

# fmt: off
TRANSITIONS: dict[type[Event], tuple[tuple[Step, ...], tuple[Step, ...]]] = {
    # Event              From                                     To
    MoveBegan:          (_AT_REST,                                ("Saving",)),
    MoveRefused:        (_AT_REST,                                _AT_REST),
    UsedBeforeSave:     (("Saving",),                             _AT_REST),
    SaveFailed:         (("Saving",),                             _AT_REST),
    SaveFinished:       (("Saving",),                             ("Saved",)),
    CalledOff:          (("Saving", "Saved", "Restarting"),       _AT_REST),
    CallOffPostponed:   (("Saving", "Saved", "Restarting"),       ("Saved",)),
    SaveDiscarded:      (_AT_REST,                                _SAME),

    EvictionBegan:      (("Saving", "Saved", *_AT_REST),          ("Saving", "Saved")),
    SaveMissed:         (("Saving", "Saved"),                     ("Saving", "Saved")),
    InterruptingCells:  (("Saved",),                              _SAME),
    SaveOutdated:       (("Saved",),                              ("Saving",)),
    PodReleased:        (("Saved",),                              _SAME),
    ReleaseExpired:     (("Saved",),                              _SAME),

    Committed:          (("Saved",),                              ("Restarting",)),
    SealAttempted:      (("Restarting",),                         _SAME),
    EndingPod:          (("Restarting",),                         _SAME),
    PodLost:            (("Saving", "Saved", "Restoring"),        ("Restarting", *_AT_REST)),
    ServerLost:         (("Saving", "Saved", "Restarting"),       ("Restoring",)),
    AttemptFailed:      (("Restarting", "Stopped", "Restoring"),  _SAME),

    NoPodExpected:      (("Restarting",),                         ("Stopped",)),
    StartedByUser:      (("Stopped",),                            ("Restarting",)),
    StartingOwner:      (("Stopped",),                            ("Restarting",)),
    ReplacingNewPod:    (("Restarting",),                         _SAME),
    FellBack:           (("Restarting",),                         ("Restarting",)),
    GpusTaken:          (("Restarting",),                         ("Restarting",)),
    ShrinkAbandoned:    (("Restarting",),                         ("Restarting",)),
    NewPodRunning:      (("Restarting",),                         ("Restoring",)),

    SaveFound:          (("Restoring",),                          _SAME),
    RestoreBegan:       (("Restoring",),                          _SAME),
    RestoreFinished:    (("Restoring",),                          _AT_REST),

    Opened:             (_AT_REST,                                ("Kept",)),
    RequestsChanged:    (_AT_REST,                                _SAME),
    GrantChanged:       (("Lent", "Stopped"),                     _SAME),
    LenderRestarted:    (("Lent",),                               ("Lent",)),
    ReplacingMissedPod: (_AT_REST,                                _SAME),
    ReplacingReplica:   (_AT_REST,                                ("Kept",)),
    LoanEnded:          (_AT_REST,                                ("Kept",)),
}
"""An event whose target is _SAME leaves `step` and `since` alone. One that enters a step again resets `since`."""
# fmt: on
