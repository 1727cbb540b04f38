"""A small random cluster that carries out the planner's decisions, one minute at a time."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import timedelta

from sublet.planner import plan
from sublet.planner.constraints import NON_PREEMPTIBLE_GPUS, TOTAL_GPUS
from sublet.planner.contention import Contention
from sublet.planner.fair_share import Usage
from sublet.planner.model import AdmittedWorkload, PodUsage, Quota, RestartCause, Resumption, Snapshot, Start, Stay
from sublet.planner.policy import Policy, Share
from tests.pure.planner.build import GPU, at, idle, job, lent, node, requirements

TEAMS = "a", "b", "c"


@dataclass
class Notebook:
    name: str
    namespace: str
    node: str
    wants: int
    has: int
    busy: bool = True
    saved: bool = False


class History:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.nodes = tuple(node(f"n{i}", rng.choice([2, 4, 8])) for i in range(rng.randint(1, 4)))
        shares = {
            team: Share(
                weight=rng.choice([1, 1, 3]),
                guarantee=rng.choice([0, 0, 2]),
                cap=rng.choice([None, None, 8]),
                max_non_preemptible_gpus=rng.choice([None, None, 4]),
            )
            for team in TEAMS
        }
        self.policy = Policy(namespaces=shares, min_run_time=timedelta(minutes=2), usage_half_life=timedelta(hours=1))
        self.quotas = (Quota("a", "quota", {f"requests.{GPU}": rng.choice([8, 99])}, {}),)
        self.notebooks = [
            Notebook(f"lab-{each.name}", rng.choice(TEAMS), each.name, 2, 2)
            for each in self.nodes
            if rng.random() < 0.7
        ]
        self.minute, self.usage, self.borrowers, self.reserved = 0, Usage(at(0)), set(), None
        self.jobs, self.left, self.queue, self.admitted_workloads, self.leaving = {}, {}, set(), {}, []
        self.contention, self.restarts = Contention(), defaultdict(Counter)
        self.started, self.seen = set(), Counter()

    def submit(self, workers, gpus, minutes, **fields):
        name = f"job{len(self.jobs)}"
        fields.setdefault("namespace", self.rng.choice(TEAMS))
        fields.setdefault("preemptible", self.rng.random() < 0.65)
        limit = self.rng.choice([None, timedelta(minutes=minutes)])
        self.jobs[name] = job(name, workers, gpus, created=self.minute * 60, time_limit=limit, **fields)
        self.left[name] = minutes
        self.queue.add(name)
        return name

    def feasible(self, name):
        alone = Snapshot(at(0), self.nodes, quotas=self.quotas, jobs=(self.jobs[name],), policy=self.policy)
        return isinstance(plan(alone).jobs[name], Start)

    def snapshot(self):
        pod_usages, lenders, give_back_requests = list(self.leaving), [], []
        for each in self.notebooks:
            fields = {"namespace": each.namespace, "saved": each.saved}
            title, may_lend = f"notebook {each.name}", each.has * each.busy
            pod_usages.append(PodUsage(each.namespace, title, requirements(each.has), each.node, may_lend=may_lend))
            if each.has and not each.busy:
                lenders.append(idle(each.name, each.node, each.has, save_begun=each.saved, **fields))
            if each.has < each.wants:
                owed = lent(each.name, each.node, each.wants, claimed=each.busy, **fields)
                give_back_requests.append(replace(owed, requirements=requirements(each.has)))
        now, stopping = at(self.minute * 60), {pod.title for pod in self.leaving}
        return Snapshot(
            now,
            self.nodes,
            tuple(pod_usages),
            quotas=self.quotas,
            jobs=tuple(
                replace(self.jobs[name], reserved=name == self.reserved, ready=f"job {name}" not in stopping)
                for name in sorted(self.queue)
            ),
            lenders=tuple(lenders),
            give_back_requests=tuple(give_back_requests),
            borrowers=frozenset(self.borrowers),
            admitted_workloads=tuple(self.admitted_workloads.values()),
            policy=self.policy,
            usage=self.usage.at(now, self.policy.usage_half_life),
            contention=self.contention,
        )

    def step(self):
        world = self.snapshot()
        result = plan(world)
        self.leaving, self.reserved, self.contention = [], result.reserved, result.contention
        self._move_notebooks(result)
        self._preempt(result, world.now)
        for name, decision in result.jobs.items():
            if isinstance(decision, Start):
                self._start(self.jobs[name], decision, world.now)
        for name in self.queue:
            overdue = self.jobs[name].destination and world.now > self.jobs[name].requeued + timedelta(minutes=2)
            assert not overdue, "a moved or resized job had nowhere to go"
        self._check(world.now)
        self.minute += 1
        for name in list(self.admitted_workloads):
            self.left[name] -= 1
            if not self.left[name]:
                del self.admitted_workloads[name]

    def _move_notebooks(self, result):
        for each in self.notebooks:
            move = result.notebooks.get(each.name)
            assert not (move and each.busy and move.requirements.requests[GPU] < each.has), (
                "an active notebook was touched"
            )
            each.saved = bool(move) and not move.restart
            if move and move.restart:
                self.seen["loans" if move.borrower else "give-backs"] += 1
                self.borrowers |= {move.borrower.key} if move.borrower else set()
                each.has, each.node = move.requirements.requests[GPU], move.node

    def _preempt(self, result, now):
        for name, claimant in result.victims.items():
            victim = self.admitted_workloads.pop(name)
            assert victim.preemptible
            assert now >= victim.started + self.policy.min_run_time
            restart = result.restarts.get(name)
            self.seen[restart.cause if restart else "claims" if claimant.notebook else "preemptions"] += 1
            self.restarts[name][restart and restart.cause] += 1
            yielded = now if restart and restart.cause is RestartCause.TIME_SLICE else self.jobs[name].yielded
            destination = restart.nodes if restart else ()
            self.jobs[name] = replace(self.jobs[name], destination=destination, requeued=now, yielded=yielded)
            self.leaving += [replace(pod, stay=Stay.LEAVING) for pod in victim.pods]
            self.queue.add(name)
            self.borrowers.add(claimant.key)

    def _start(self, each, decision, now):
        assert each.workers <= len(decision.nodes) <= max(each.workers, each.max_workers), "a gang is partial"
        assert len(decision.nodes) >= len(each.destination), "a resized gang lost its room"
        restarts = self.restarts[each.key]
        assert restarts[RestartCause.MOVE] <= 8
        sizes = {"min_workers": each.workers, "max_workers": each.max_workers, "shrinks": restarts[RestartCause.SHRINK]}
        resumption = Resumption(f"{each.key}/next", GPU, moves=restarts[RestartCause.MOVE], **sizes)
        pods = tuple(PodUsage(each.namespace, each.title, each.requirements, name) for name in decision.nodes)
        ends_by = each.time_limit and now + each.time_limit
        rights = each.priority, each.preemptible, ends_by, decision.backfills
        self.admitted_workloads[each.key] = AdmittedWorkload(
            each.key, each.namespace, each.name, pods, now, *rights, checkpoints_on_stop=True, resumption=resumption
        )
        self.seen["backfills"] += bool(decision.backfills)
        self.queue.remove(each.key)
        self.started.add(each.key)
        self.borrowers.discard(each.key)

    def _check(self, now):
        pods = [
            *self.snapshot().pod_usages,
            *(pod for workload in self.admitted_workloads.values() for pod in workload.pods),
        ]
        for each in self.nodes:
            assert sum(pod.requirements.requests[GPU] for pod in pods if pod.node == each.name) <= each.allocatable[GPU]
        held = {}
        for team in TEAMS:
            charged, share = Counter(), self.policy.of(team)
            for pod in pods:
                charged.update(pod.requirements.quota_usage if pod.namespace == team else {})
            held[team] = charged[TOTAL_GPUS]
            assert share.cap is None or charged[TOTAL_GPUS] <= share.cap
            assert (
                share.max_non_preemptible_gpus is None
                or charged[NON_PREEMPTIBLE_GPUS] <= share.max_non_preemptible_gpus
            )
        assert held["a"] <= self.quotas[0].hard[f"requests.{GPU}"]
        self.usage = self.usage.changed(now, held, self.policy.usage_half_life)
