"""Works out why a blocked job or notebook waits. Names from other namespaces never appear."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice

from sublet.planner import reasons
from sublet.planner.capacity import Ledger
from sublet.planner.constraints import Node, plus
from sublet.planner.feasibility import Capacity
from sublet.planner.foreign_pods import rivals_for
from sublet.planner.model import Job, Occupant, Runner, Stay, Wait, When
from sublet.planner.placement import capped, free_slots, place, usable
from sublet.planner.preemption.candidates import Sources
from sublet.planner.quotas import Shortfall
from sublet.planner.reasons import SHOWN, amount, needs, title
from sublet.planner.reservation import Reservations
from sublet.planner.topology import rule_in_the_way
from sublet.text import some


class Explainer:
    """Good for as long as the ledger does not change."""

    def __init__(
        self, ledger: Ledger, sources: Sources, reservations: Reservations, usual: Capacity | None = None
    ) -> None:
        """`usual` has the nodes at their recent best, if any is worse than that now."""
        self._ledger, self._sources, self._reservations = ledger, sources, reservations
        self._capacity = Capacity(ledger)
        self._usual = usual or self._capacity
        self._told: dict[Hashable, Wait] = {}
        self._behind: dict[Hashable, Wait] = {}
        self._busy: dict[str, dict[str, str]] = {}

    def why_hopeless(self, job: Job) -> Wait | None:
        """Why it would not fit an empty cluster, even if the nodes that have just gone out of service came back."""
        return self._capacity.why_never(job) and self._usual.why_never(job)

    def why_blocked(self, job: Job) -> Wait:
        if never := self._capacity.why_never(job):
            return never
        if job.likeness not in self._told:
            self._told[job.likeness] = replace(self._why_not_yet(job), needs=self._needed(job, self._capacity))
        wait, hold = self._told[job.likeness], self._reservations.on_nodes
        notes = ["room is reserved for it as it comes free"] if hold and hold.job.key == job.key else []
        notes += [] if job.may_disturb else ["it takes only free GPUs, because its last attempt could not start"]
        notes += ["the admin has paused loans and preemption"] if self._ledger.policy.paused else []
        return replace(wait, message="; ".join([wait.message, *notes]))

    def why_behind(self, job: Job) -> Wait:
        """An answer that stays the same when jobs end and nodes come and go."""
        if job.likeness not in self._behind:
            self._behind[job.likeness] = replace(reasons.behind_others(job), needs=self._needed(job, self._usual))
        return self._behind[job.likeness]

    def _needed(self, job: Job, capacity: Capacity) -> tuple[str, ...]:
        notebooks = self._notebooks.get(job.namespace)
        return capacity.indispensable(job, notebooks) if notebooks else ()

    def _why_not_yet(self, job: Job) -> Wait:
        ledger = self._ledger
        if short := ledger.quotas.shortfall_of(job, When.SOON):
            return Wait("QuotaExceeded", some([reasons.over_quota(short), *self._charged(job, short)], SHOWN))
        if place(ledger, job, When.SOON):
            return self._held_back(job)
        if job.shape.pod_rules and usable(job, slots := free_slots(ledger, job, When.SOON)) >= job.workers:
            return reasons.ruled_out(job, rule_in_the_way(ledger, job, When.SOON, slots))
        if job.footprint not in self._busy:
            self._busy[job.footprint] = {
                name: reasons.lacking(job, ledger.room(ledger.nodes[name], When.SOON), free + 1)
                for name, most in self._capacity.slots(job).items()
                if (free := capped(job, ledger.slots(ledger.nodes[name], job.shape, When.SOON))) < most
            }
        busy = self._busy[job.footprint]
        # The user can act on notebooks, and above all on those of their own namespace.
        own = sorted({each.node for each in self._notebooks.get(job.namespace, ()) if each.node})
        first = islice((name for name in chain(own, self._notebook_nodes, busy) if name in busy), 3 * SHOWN)
        shown = list(dict.fromkeys(first))[:SHOWN]
        details = [self._describe_busy(job, ledger.nodes[name], busy[name]) for name in shown]
        details += [""] * (len(busy) - len(details))
        reason = "WaitingForGpus" if job.gpu_resource in busy.values() else "WaitingForResources"
        return Wait(reason, f"{needs(job)}; {some(details, SHOWN)}")

    @cached_property
    def _notebook_nodes(self) -> list[str]:
        return sorted({each.node for notebooks in self._notebooks.values() for each in notebooks if each.node})

    @cached_property
    def _notebooks(self) -> dict[str, list[Occupant]]:
        by_namespace = defaultdict(list)
        for occupants in self._ledger.occupants.values():
            for occupant in occupants:
                if occupant.doing and occupant.stay is Stay.STAYING:
                    by_namespace[occupant.namespace].append(occupant)
        return by_namespace

    def _held_back(self, job: Job) -> Wait:
        holds = self._reservations.binding(job)
        if not holds:  # the room has come free in this very cycle
            return reasons.awaiting_exits()
        hold = next((hold for hold in holds if not place(self._ledger, job, When.SOON, [hold])), holds[0])
        holder = title(job.namespace, hold.job.namespace, hold.job.title)
        message = f"{needs(job)}; what is free is reserved for {holder}"
        if not job.notebook and not job.preemptible:
            message += "; to run in the gap, it must be preemptible, or end in time by spec.activeDeadlineSeconds"
        return Wait("WaitingForTurn", message)

    def _charged(self, job: Job, short: Shortfall) -> list[str]:
        notebooks = [
            f"{occupant.title} holds {amount(short.key, held)} and {_doing(job, occupant)}"
            for occupants in self._ledger.occupants.values()
            for occupant in occupants
            if occupant.doing and occupant.namespace == job.namespace and (held := occupant.shape.charge.get(short.key))
            if short.quota.covers(occupant.shape.scopes)
        ]
        jobs = [
            f"job {runner.name} holds {amount(short.key, held)}"
            for runner in self._ledger.runners.values()
            if runner.namespace == job.namespace and (held := runner.refunds.get(short.key))
            if short.quota.covers(runner.pods[0].shape.scopes)
        ]
        return [*sorted(notebooks), *sorted(jobs)]

    def _describe_busy(self, job: Job, node: Node, lacking: str) -> str:
        if words := reasons.none_left(lacking):
            return f"{node.name} {words}"
        room = self._ledger.room(node, When.SOON)
        free = max(0, room.get(lacking, 0))
        if lacking != job.gpu_resource:
            each = amount(lacking, job.shape.requests[lacking])
            return f"{node.name} has {amount(lacking, free)} of {lacking} free where a worker needs {each}"
        held: Counter[tuple[str, str]] = Counter()
        for namespace, name, doing, gpus in self._holders(job, node):
            held[title(job.namespace, namespace, name), doing] += gpus
        holders = [
            f"{name} holds {gpus}{f' and {doing}' if doing else ''}"
            for (name, doing), gpus in sorted(held.items(), key=lambda item: (not item[0][1], item[0]))
            if gpus
        ]
        for source in (*self._sources.lenders_for(job), *self._sources.victims_for(job)):
            room = plus(room, source.frees[node.name]) if node.name in source.frees else room
        if room.get(lacking, 0) > free:
            rivals = (title(job.namespace, r.namespace, f"pod {r.name}") for r in rivals_for(self._ledger, node, room))
            holders += [f"{rival} is Pending and would take any that come free" for rival in sorted(rivals)[:1]]
        return f"{node.name} has {free} free" + (f": {some(holders, SHOWN, ', ')}" if holders else "")

    def _holders(self, job: Job, node: Node) -> Iterator[tuple[str, str, str, int]]:
        hindrances = {
            (lender.namespace, f"notebook {lender.name}"): f", but {reasons.cannot_restart(job.namespace, why)}"
            for lender, why in self._sources.hindered(node.name)
        }
        for each in self._ledger.occupants.get(node.name, ()):
            if each.stay is not Stay.LEAVING:
                doing = _doing(job, each) + hindrances.get((each.namespace, each.title), "")
                yield each.namespace, each.title, doing, each.shape.requests.get(job.gpu_resource, 0)
        for runner in self._runners[node.name]:
            gpus = runner.frees[node.name].get(job.gpu_resource, 0)
            yield runner.namespace, f"job {runner.name}", self._sources.protection(job, runner), gpus

    @cached_property
    def _runners(self) -> dict[str, list[Runner]]:
        by_node = defaultdict(list)
        for runner in self._ledger.runners.values():
            for name in runner.frees:
                by_node[name].append(runner)
        return by_node


def _doing(job: Job, occupant: Occupant) -> str:
    shown = occupant.detail and occupant.namespace == job.namespace
    return f"{occupant.doing} ({occupant.detail})" if shown else occupant.doing
