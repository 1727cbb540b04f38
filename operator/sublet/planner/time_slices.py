"""Lets a job that has waited long take over from a checkpointing gang of its own namespace that has run long.

Nothing else would, because neither priority nor fair share separates the two. Most jobs are short, and a gang that has
already run for hours is likely to run for hours more.
"""

from collections.abc import Sequence

from sublet.planner.admission import Admission
from sublet.planner.model import PendingWorkload, Restart, RestartCause, Snapshot
from sublet.planner.preemption.candidates import PATIENCE


class TimeSlices:
    def __init__(self, snapshot: Snapshot, admission: Admission) -> None:
        self._admission, self._overdue = admission, snapshot.now - PATIENCE

    def worth_trying(self, blocked: Sequence[PendingWorkload]) -> list[PendingWorkload]:
        """A job that has run before is left out, or two long jobs would take turns for ever."""
        overdue = [job for job in blocked if job.created <= self._overdue and not job.requeued and job.gpus]
        return [job for job in overdue if job.namespace in self._admission.candidates.past_time_slice]

    def admit(self, job: PendingWorkload) -> bool:
        if assignment := self._admission.find_among(job, self._admission.candidates.past_time_slice_for):
            self._admission.book(job, assignment)
            yielding = (victim.key for victim in assignment.targets.victims if not victim.part_of)
            self._admission.answer(job, assignment, dict.fromkeys(yielding, Restart(RestartCause.TIME_SLICE)))
        return assignment is not None
