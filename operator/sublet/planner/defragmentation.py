"""Moves small checkpointing gangs to other nodes, so that scattered GPUs come together for a blocked gang."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sublet.planner.admission import Admission, Assignment
from sublet.planner.model import AdmittedWorkload, Horizon, PendingWorkload, Restart, RestartCause, Snapshot
from sublet.planner.preemption.candidates import Candidate

# If a chosen gang has nowhere to go, the search is repeated without it, up to this many times in all.
_TRIES = 3


class Defragmentation:
    def __init__(self, snapshot: Snapshot, admission: Admission) -> None:
        self._now, self._admission = snapshot.now, admission
        self._capacity, self._candidates = admission.capacity, admission.candidates

    def worth_trying(self, blocked: Sequence[PendingWorkload]) -> list[PendingWorkload]:
        policy = self._capacity.policy
        return [job for job in blocked if job.gpus_per_worker > 1] if policy.defragment and not policy.paused else []

    def admit(self, job: PendingWorkload) -> bool:
        """Makes room for a job by moves, if every moved gang has somewhere to go. Returns whether it did."""
        spare = self._admission.spare_gpus(job)
        extra = sum(each.target.gpus for each in self._candidates.extra_workers_for(job))
        # Moves free no GPUs and no quota. They only gather what is free.
        if spare.total() + extra < job.gpus or self._capacity.quotas.shortfall_of(job, Horizon.AFTER_TERMINATIONS):
            return False
        stranded: set[str] = set()
        for _ in range(_TRIES):
            assignment = self._admission.find_among(job, partial(self._movable, spare, stranded))
            if assignment is None:
                return False
            with self._capacity.log.trial() as trial:
                if (gang := self._move(job, assignment)) is None:
                    trial.commit()
                    return True
            stranded.add(gang.key)
        return False

    def _movable(self, spare: Counter[str], stranded: set[str], job: PendingWorkload) -> list[Candidate]:
        """The candidates whose workers are small enough for the spare GPUs of some other node."""
        roomiest = spare.most_common(2)
        return [
            each
            for each in self._candidates.movable_for(job)
            if isinstance(gang := each.target, AdmittedWorkload) and gang.key not in stranded
            if any(gpus >= gang.gpus // len(gang.pods) and {node} != gang.frees.keys() for node, gpus in roomiest)
        ]

    def _move(self, job: PendingWorkload, assignment: Assignment) -> AdmittedWorkload | None:
        """Books the job and then each of its victims. Returns the first victim that has nowhere to go, if any."""
        admission, targets = self._admission, assignment.targets
        admission.book(job, assignment)
        lenders, moves = list(targets.lenders), dict[str, Restart]()
        for gang in sorted((each for each in targets.victims if not each.part_of), key=lambda each: -each.gpus):
            moved = replace(gang.restarted(self._now), moving=True)
            if (found := admission.find_assignment(moved, spare_only=True)) is None or found.stale_quota:
                return gang
            admission.book(moved, found)
            lenders += found.targets.lenders
            moves[gang.key] = Restart(RestartCause.MOVE, found.targets.nodes)
        # The loans for the moved gangs are made in the job's name, so that nothing stops until all have been saved.
        admission.answer(job, replace(assignment, targets=replace(targets, lenders=tuple(lenders))), moves)
        return None
