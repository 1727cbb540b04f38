"""Decides which notebooks may lend and which jobs may be preempted for a workload, and what each would cost."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.claim_bounds import ClaimBounds
from sublet.planner.constraints import Resources, gpus_in
from sublet.planner.fair_share import fair_shares
from sublet.planner.model import AdmittedWorkload, Lender, PendingWorkload, Snapshot
from sublet.planner.preemption.restarts import RestartObstacle, can_return, restart_obstacle

# Costs are added up as integers. Each of these weights is larger than any possible sum of those below it.
# This one multiplies a victim's cost once for each lower priority that preemptible jobs have.
_STEP_IN_PRIORITY = 2**110
_GPU_SECOND_OF_WORK = 2**220
_SECOND_OF_AGE = 2**180
_GPU_SECOND_OF_SHRINKING = 2**120
_NOTEBOOK = 2**90
_UNBEGUN_SAVE = 2**60
_LONGEST_IDLE_SECONDS = 2**32
# This is added to a victim's lost work, because even a job that has only just started must be started again.
_RESTART_SECONDS = 60
_NO_FLOOR = -1.0
# One of this many running jobs soon ends, so their namespace's next job waits before it preempts for a fair share.
MANY_JOBS = 8
# After this long in the queue, such a job preempts, and a job that has never run ends others' time slices.
PATIENCE = timedelta(hours=2)
MAX_MOVES = 8


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    """A notebook that could lend, or a job that could be preempted."""

    target: Lender | AdmittedWorkload
    cost: int
    frees: Mapping[str, Resources]
    floor: float = _NO_FLOOR
    """The job can be preempted only while its namespace holds more GPUs than this."""
    takes: tuple[str, ...] = ()
    """The resources of which a lender's next pod needs more than its current pod."""

    @classmethod
    def of(cls, lender: Lender) -> "Candidate":
        idle_since = min(max(0, int(lender.idle_since.timestamp())), _LONGEST_IDLE_SECONDS)
        cost, frees = _NOTEBOOK + (0 if lender.save_begun else _UNBEGUN_SAVE) + idle_since, lender.frees
        freed = frees[lender.node]
        return cls(lender, cost, frees, takes=tuple([name for name in freed if freed[name] < 0]))


class Candidates:
    """The notebooks and jobs that have not yet been asked to make room in this cycle."""

    def __init__(self, snapshot: Snapshot, capacity: ClusterCapacity) -> None:
        self._snapshot, self._capacity, self._policy = snapshot, capacity, snapshot.policy
        self._log, self._budgets = capacity.log, Counter(snapshot.budgets)
        lenders = () if self._policy.paused else snapshot.lenders
        self._lenders = {lender.key: Candidate.of(lender) for lender in lenders}
        self._obstacles: dict[str, RestartObstacle | None] = {}
        self._returns: dict[str, bool] = {}
        self._lenders_of: dict[str, list[Candidate]] = {}
        self._victims: dict[tuple[str, float], Candidate] = {}
        self._shares: dict[str, float] | None = None
        self.bounds = ClaimBounds(snapshot, capacity)
        self._extra_workers: dict[str, list[Candidate]] = {}
        for workload in snapshot.admitted_workloads:
            if (how := workload.resumption) and 0 < how.min_workers < len(workload.pods):
                self._offer_extra_workers(workload, len(workload.pods) - how.min_workers)

    def _offer_extra_workers(self, gang: AdmittedWorkload, extra: int) -> None:
        """Makes each worker of an elastic gang a candidate. A budget under the gang's key keeps it at its minimum."""
        if self._policy.paused or not gang.preemptible or self._is_new(gang):
            return
        self._budgets[gang.key] = extra
        cost = self._gpu_seconds_lost(gang) * _GPU_SECOND_OF_SHRINKING
        workers = (
            replace(gang, key=gang.worker_key(index), pods=(pod,), budgets=(gang.key,), part_of=gang.key)
            for index, pod in enumerate(gang.pods)
        )
        self._extra_workers[gang.key] = [Candidate(worker, cost, worker.frees) for worker in workers]

    def least_loan(self, lender: Lender, at_least: int) -> int:
        """The fewest GPUs that a notebook can lend: `at_least`, or more if a pod with the rest would not be placed."""
        sizes = range(max(1, at_least), lender.gpus)
        return sizes.start + bisect_left(
            sizes, True, key=lambda gpus: not restart_obstacle(self._capacity, lender.lending(gpus))
        )

    def can_lend(self, lender: Lender) -> bool:
        if lender.key not in self._lenders or not self.affordable(lender.budgets):
            return False
        if lender.key not in self._obstacles:
            self._log.put(self._obstacles, lender.key, restart_obstacle(self._capacity, lender))
        return not self._obstacles[lender.key]

    def can_return(self, target: Lender | AdmittedWorkload) -> bool:
        """Whether a target could start again.

        Lenders are checked beforehand. Jobs are many, so they are checked on demand.
        """
        if isinstance(target, AdmittedWorkload) and target.key not in self._returns:
            self._returns[target.key] = can_return(self._capacity, target)
        return self._returns.get(target.key, True)

    def obstacles_on(self, node: str) -> list[tuple[Lender, RestartObstacle]]:
        """The idle notebooks on a node that cannot be restarted, each with the reason."""
        lenders = (each for each in self._snapshot.lenders if each.node == node and each.key in self._lenders)
        return [(lender, why) for lender in lenders if (why := restart_obstacle(self._capacity, lender))]

    def reconsider(self) -> None:
        """Forgets which lenders can be restarted. Call it when the set of competing Pending pods has changed."""
        self._log.assign(self, "_lenders_of", {})
        self._log.assign(self, "_obstacles", {})

    def lenders_for(self, job: PendingWorkload) -> list[Candidate]:
        if job.gpu_resource not in self._lenders_of:
            able = [
                candidate
                for candidate in self._lenders.values()
                if isinstance(lender := candidate.target, Lender)
                if lender.gpu_resource == job.gpu_resource and self.can_lend(lender)
            ]
            self._log.put(self._lenders_of, job.gpu_resource, able)
        found, own = self._lenders_of[job.gpu_resource], self._lenders.get(job.key)
        if self.bounds.in_use:
            found = [
                each
                for each in found
                if isinstance(target := each.target, Lender) and self.bounds.lends_for(target, job)
            ]
        return [candidate for candidate in found if candidate is not own] if own else list(found)

    def jobs_to_stop_for(self, job: PendingWorkload) -> Iterator[list[Candidate]]:
        """Yields the sets of candidates to search in turn, if loans are not enough."""
        if extra := self.extra_workers_for(job):
            yield extra
        if victims := self.victims_for(job):
            yield extra + victims
            # A greedy search that shrinks a gang can no longer take it whole, and so may miss the only way.
            whole = {each.target.key for each in victims}
            if len(others := [each for each in extra if each.target.budgets[0] not in whole]) < len(extra):
                yield others + victims

    def extra_workers_for(self, job: PendingWorkload) -> list[Candidate]:
        """The workers that elastic gangs have above their minimum, and would give up for a job."""
        admitted = self._capacity.admitted_workloads
        gangs = (admitted[key] for key in self._extra_workers if key in admitted and self._budgets[key])
        return [
            worker
            for gang in gangs
            if (job.notebook or job.priority >= gang.priority) and self._may_stop(gang)
            for worker in self._extra_workers[gang.key]
        ]

    def movable_for(self, job: PendingWorkload) -> list[Candidate]:
        """The gangs that could be moved out of a job's way. They are smaller, so they fit where it does not."""
        return [
            self._victim(workload, _NO_FLOOR)
            for workload in self._resumable
            if workload.gpus <= job.gpus and workload.priority <= job.priority
            if 0 < workload.pods[0].requirements.requests.get(job.gpu_resource, 0) < job.gpus_per_worker
            if workload.resumption and workload.resumption.moves < MAX_MOVES and self._may_stop(workload)
        ]

    def past_time_slice_for(self, job: PendingWorkload) -> list[Candidate]:
        """The gangs of a job's own namespace and priority that have used up their time slice."""
        return [
            self._victim(workload, _NO_FLOOR)
            for workload in self.past_time_slice.get(job.namespace, ())
            if workload.priority == job.priority and self._may_stop(workload)
        ]

    def _may_stop(self, workload: AdmittedWorkload) -> bool:
        return workload.key in self._capacity.admitted_workloads and (
            not workload.budgets or self.affordable(workload.budgets)
        )

    def victims_for(self, job: PendingWorkload) -> list[Candidate]:
        if not (could_preempt := self._could_preempt(job)) and job.key not in self._backfillers:
            return []
        found = [(workload, _NO_FLOOR) for workload in self._backfillers.get(job.key, ())]
        for (namespace, priority), admitted_workloads in self._preemptible_groups.items() if could_preempt else ():
            if (floor := self._floor(job, namespace, priority)) is not None:
                for_gpus_only = not job.notebook and priority >= job.priority
                found += [
                    (workload, floor if workload.gpus else _NO_FLOOR)
                    for workload in admitted_workloads
                    if job.key not in workload.backfills and (workload.gpus or not for_gpus_only)
                ]
        return [self._victim(workload, floor) for workload, floor in found if self._may_stop(workload)]

    def _victim(self, workload: AdmittedWorkload, floor: float) -> Candidate:
        """Prices a victim. Lower priorities are cheaper, or a victim might preempt another job in its turn."""
        if known := self._victims.get((workload.key, floor)):
            return known
        age = int((self._snapshot.now - workload.started).total_seconds())
        cost = self._gpu_seconds_lost(workload) * _GPU_SECOND_OF_WORK + age * _SECOND_OF_AGE
        cost *= _STEP_IN_PRIORITY ** self._priorities.index(workload.priority)
        if workload.key in self._extra_workers and workload.resumption:
            # Taking the gang whole spends its budget of extra workers, so that no GPU is counted twice.
            extra = len(workload.pods) - workload.resumption.min_workers
            workload = replace(workload, budgets=(*workload.budgets, *[workload.key] * extra))
        candidate = self._victims[workload.key, floor] = Candidate(workload, cost, workload.frees, floor)
        return candidate

    def _could_preempt(self, job: PendingWorkload) -> bool:
        """A quick check that saves looking at each namespace.

        False if the job outranks nobody and is due no more GPUs.
        """
        if not (job.preempts and self._preemptible_groups):
            return False
        if job.notebook or job.priority > self._priorities[0]:
            return True
        wants = self._capacity.quotas.held[job.namespace] + job.gpus
        return wants <= self._policy.of(job.namespace).guarantee or self._is_due_its_share(job, wants)

    def _is_due_its_share(self, job: PendingWorkload, wants: int) -> bool:
        patient = self._running[job.namespace] >= MANY_JOBS and self._snapshot.now < job.waiting_since + PATIENCE
        return not patient and wants <= self._share_of(job.namespace)

    def protection(self, job: PendingWorkload, workload: AdmittedWorkload) -> str:
        """A clause that says why a job cannot preempt an admitted job that it outranks.

        Empty if there is no such reason.
        """
        if job.key not in workload.backfills and self._floor(job, workload.namespace, workload.priority) is None:
            return ""
        if not self.affordable(workload.budgets):
            return "is protected by a PodDisruptionBudget"
        if not workload.preemptible:
            return "is not preemptible"
        if not self.can_return(workload):
            return "could not start again if it were preempted"
        return "is within its minimum run time" if self._is_new(workload) else ""

    def vacate(self, target: Lender | AdmittedWorkload, sign: int) -> None:
        """Frees a target's room and charges its budgets, for a search to see the effect. A sign of -1 reverses that."""
        self._charge_budgets(target, sign)
        self._capacity.vacate(target, sign)

    def take(self, target: Lender | AdmittedWorkload) -> None:
        """Books a loan or a preemption. The target is not offered again."""
        self._charge_budgets(target, 1)
        self._log.assign(self, "_lenders_of", {})
        if isinstance(target, Lender):
            self._log.delete(self._lenders, target.key)
            self._capacity.shrink(target)
            return
        if gang := target.part_of:
            others = [each for each in self._extra_workers[gang] if each.target is not target]
            self._log.put(self._extra_workers, gang, others)
            if (shrinking := self._capacity.admitted_workloads[gang]).budgets:  # All its pods restart, but only once.
                self._charge_budgets(shrinking, 1)
                self._log.put(self._capacity.admitted_workloads, gang, replace(shrinking, budgets=()))
        self._capacity.preempt(target)

    def _charge_budgets(self, target: Lender | AdmittedWorkload, sign: int) -> None:
        for name in target.budgets:
            self._log.put(self._budgets, name, self._budgets[name] - sign)

    def withdraw(self, key: str) -> None:
        """Stops offering a notebook as a lender, because it is about to get GPUs."""
        if key in self._lenders:
            self._log.delete(self._lenders, key)
            self._log.assign(self, "_lenders_of", {})

    def _floor(self, job: PendingWorkload, namespace: str, priority: int) -> float | None:
        """The number of GPUs down to which a job may preempt a namespace's jobs of one priority. None if it may not."""
        outranks = job.notebook or job.priority > priority
        if not job.preempts:
            return None
        if namespace == job.namespace:
            return _NO_FLOOR if outranks else None
        held, guarantee = self._capacity.quotas.held, self._policy.of(namespace).guarantee
        wants = held[job.namespace] + job.gpus
        floor: float
        if outranks or (job.gpus and wants <= self._policy.of(job.namespace).guarantee):
            floor = guarantee or _NO_FLOOR
        elif job.gpus and job.priority == priority and self._is_due_its_share(job, wants):
            floor = max(guarantee, self._share_of(namespace))
        else:
            return None
        return floor if held[namespace] > floor else None

    def affordable(self, budgets: Iterable[str]) -> bool:
        """Whether these PodDisruptionBudgets can each spare one pod for every time that they are listed."""
        return not budgets or all(self._budgets[name] >= pods for name, pods in Counter(budgets).items())

    def _is_new(self, workload: AdmittedWorkload) -> bool:
        return self._snapshot.now < workload.started + self._policy.min_run_time

    def _gpu_seconds_lost(self, workload: AdmittedWorkload) -> int:
        return max(1, workload.gpus) * (workload.unsaved_seconds(self._snapshot.now) + _RESTART_SECONDS)

    @cached_property
    def _running(self) -> Counter[str]:
        return Counter([workload.namespace for workload in self._snapshot.admitted_workloads])

    @cached_property
    def _resumable(self) -> list[AdmittedWorkload]:
        return [each for each in self._preemptible if each.resumption and each.resumption.checkpoints]

    @cached_property
    def past_time_slice(self) -> dict[str, list[AdmittedWorkload]]:
        """By namespace, the checkpointing gangs that have run for longer than a time slice."""
        groups, oldest = defaultdict(list), self._snapshot.now - self._policy.time_slice
        for workload in self._resumable if self._policy.time_slice else ():
            if workload.gpus and workload.started <= oldest:
                groups[workload.namespace].append(workload)
        return groups

    @cached_property
    def _preemptible(self) -> list[AdmittedWorkload]:
        if self._policy.paused:
            return []
        latest_start = self._snapshot.now - self._policy.min_run_time
        return [each for each in self._snapshot.admitted_workloads if each.preemptible and each.started <= latest_start]

    @cached_property
    def _preemptible_groups(self) -> dict[tuple[str, int], list[AdmittedWorkload]]:
        groups = defaultdict(list)
        for workload in self._preemptible:
            groups[workload.namespace, workload.priority].append(workload)
        return groups

    @cached_property
    def _priorities(self) -> list[int]:
        return sorted({priority for _, priority in self._preemptible_groups})

    @cached_property
    def _backfillers(self) -> dict[str, list[AdmittedWorkload]]:
        groups = defaultdict(list)
        for workload in self._preemptible:
            for key in workload.backfills:
                groups[key].append(workload)
        return groups

    def _share_of(self, namespace: str) -> float:
        """A namespace's fair share. The shares are computed when they are first needed, and kept for the cycle."""
        if (shares := self._shares) is None:
            self._log.assign(self, "_shares", shares := self._fair_shares())
        return shares.get(namespace, 0)

    def _fair_shares(self) -> dict[str, float]:
        demand = defaultdict(int, self._capacity.quotas.held)
        for job in self._snapshot.jobs:
            if job.key not in self._capacity.admitted_workloads:
                demand[job.namespace] += job.gpus
        capacity = sum(gpus_in(node.allocatable) for node in self._capacity.nodes.values() if not node.closed)
        return fair_shares(self._policy, capacity, demand)
