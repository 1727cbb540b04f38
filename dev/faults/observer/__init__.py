"""Checks a run's history against the promises in docs/architecture.md.

It imports nothing from the operator. It knows what the API server showed, and these notes:

| Note       | Facts                           | Means                                                              |
|------------|---------------------------------|--------------------------------------------------------------------|
| cell       | notebook, pod, number, found    | A cell ran. `found` is the earlier cells whose variables it found. |
| request    | notebook, kind                  | A user asked to `claim` or to `lend`.                              |
| training   | pod, outcome                    | A trainer ran, and `finished`, `failed` or was `stopped`.          |
| deletion   | uid                             | A person deleted this pod or job.                                  |
| limit      | namespace, kind, value          | An admin set a `cap`, a `maxGpus` or a ResourceQuota.              |
| node fault | node, kind                      | A node was out of order.                                           |
| outage     | kind                            | The operator or the API server was down.                           |
| crash      | message                         | The operator exited by itself, or logged a traceback.              |
| probe      | action, blocked                 | Someone used the cluster while the operator was down.              |
"""

from collections.abc import Callable, Iterator

from dev.faults.history import History
from dev.faults.observer import disruption, explanations, gangs, isolation, notebooks, thrashing, work

Check = Callable[[History], Iterator[str]]

PROMISES: dict[str, tuple[Check, ...]] = {
    "Gangs are whole": (gangs.whole, gangs.one_at_a_time),
    "A notebook in use is never restarted": (notebooks.left_alone_while_in_use, notebooks.silence_is_not_idleness),
    "Nothing is disturbed in vain": (
        disruption.not_in_vain,
        disruption.gangs_that_cannot_start_free_their_gpus,
        disruption.single_node_volumes_stay_on_one_node,
        disruption.jobs_finish,
        notebooks.come_back,
    ),
    "Nothing thrashes": (thrashing.restarts_are_rare, thrashing.moved_gangs_run_again),
    "No work is lost": (
        notebooks.keep_their_variables,
        work.one_writer_for_each_folder,
        work.jobs_keep_their_own_folders,
        work.whole_grace_period,
        work.only_preemptible_jobs_are_stopped,
        work.outcomes_are_true,
    ),
    "Templates are never rewritten": (isolation.templates_unchanged,),
    "Whatever waits says why": (explanations.waiting_is_explained, explanations.no_foreign_names),
    "The operator can die at any instant": (isolation.nothing_blocked_while_down,),
    "One bad object harms only itself, and caps hold": (
        isolation.others_are_unharmed,
        isolation.no_room_is_kept_in_vain,
        isolation.caps_hold,
    ),
}


def violations(history: History) -> list[str]:
    return [
        f"{promise}: {found}"
        for promise, checks in PROMISES.items()
        for check in checks
        for found in dict.fromkeys(check(history))
    ]
