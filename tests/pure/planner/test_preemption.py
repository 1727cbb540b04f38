from dataclasses import replace

from sublet.planner import plan
from sublet.planner.constraints import TOTAL_GPUS, Node, PodRequirements
from sublet.planner.model import ForeignPendingPod, PendingNotebook, PendingWorkload, Start, Stay
from sublet.planner.policy import Policy, Share
from tests.pure.planner.build import (
    GPU,
    at,
    idle,
    job,
    lent,
    node,
    pod,
    policy,
    requirements,
    running,
    snapshot,
    started,
)

URGENT = job("urgent", gpus=2, priority=1)


def victims(*jobs, **fields):
    return sorted(plan(snapshot(*jobs, **fields)).victims)


def singles(namespace="other", **fields):
    on = ("node1", "node1", "node2", "node2")
    return [running(f"r{n}", name, gpus=1, started=n, namespace=namespace, **fields) for n, name in enumerate(on)]


def test_an_idle_notebook_lends_before_any_job_is_preempted():
    result = plan(
        snapshot(URGENT, admitted_workloads=[running("low", "node1")], lenders=[idle("lab", "node2", saved=True)])
    )
    assert (list(result.notebooks), result.victims) == (["lab"], {})


def test_the_job_that_loses_least_work_is_preempted():
    assert victims(URGENT, admitted_workloads=[running("long", "node1"), running("short", "node2", started=900)]) == [
        "short"
    ]


def test_a_job_is_spared_while_one_that_it_would_displace_in_its_turn_will_do():
    admitted_workloads = [running("low", "node1"), running("high", "node2", started=900, priority=1)]
    assert victims(admitted_workloads=admitted_workloads, **pending(guaranteed=True)) == ["low"]
    assert victims(job(gpus=2, priority=2), admitted_workloads=admitted_workloads) == ["low"]


def test_nobody_is_disturbed_until_every_victim_is_known_to_be_able_to_come_back():
    admitted_workloads = [running("checked", "node1"), running("unchecked", "node2", dry_run_fresh=False)]
    admitted_workloads.append(running("spared", "node3", dry_run_fresh=False, priority=1))
    nodes, lenders = [node(f"node{n}") for n in (1, 2, 3, 4)], [idle("lab", "node4", saved=True)]
    result = plan(
        snapshot(
            job(workers=3, gpus=2, priority=2), nodes=nodes, admitted_workloads=admitted_workloads, lenders=lenders
        )
    )
    assert (result.victims, result.victims_to_check) == ({}, {"unchecked"})
    assert not result.notebooks["lab"].restart


def test_nobody_is_preempted_until_the_notebooks_have_saved_and_the_dry_run_has_passed():
    def taken(saved, dry_run_fresh):
        whole = job(workers=2, gpus=2, priority=1, dry_run_fresh=dry_run_fresh)
        return victims(whole, admitted_workloads=[running("low", "node1")], lenders=[idle("lab", "node2", saved=saved)])

    assert (taken(False, True), taken(True, False), taken(True, True)) == ([], [], ["low"])


def test_what_protects_a_job_is_told():
    def reason(**fields):
        world = snapshot(
            URGENT, nodes=[node("n")], admitted_workloads=[running("low", "n", **fields)], budgets={"pdb": 0}
        )
        assert not plan(world).victims
        return plan(world).jobs["urgent"].message

    assert "job low holds 2 and is not preemptible" in reason(preemptible=False)
    assert "job low holds 2 and is within its minimum run time" in reason(started=950)
    assert "job low holds 2 and is protected by a PodDisruptionBudget" in reason(budgets=("pdb",))
    assert "n has 0 free: job low holds 2; room is reserved" in reason(priority=1)
    assert "secret" not in reason(namespace="secret", preemptible=False)


def test_a_budget_is_shared_by_all_the_victims_of_a_cycle():
    admitted_workloads = [running(name, name, budgets=("pdb",)) for name in ("node1", "node2")]
    assert (
        len(victims(URGENT, job("too", gpus=2, priority=1), admitted_workloads=admitted_workloads, budgets={"pdb": 1}))
        == 1
    )
    assert plan(snapshot(URGENT, nodes=[node("n")], lenders=[idle("lab", "n", budgets=("pdb",))])).notebooks == {}


def test_nothing_is_disturbed_while_the_admin_has_paused():
    fields = {"admitted_workloads": [running("low", "node1")], "lenders": [idle("lab", "node2", must_give_up=2)]}
    result = plan(snapshot(URGENT, policy=Policy(paused=True), **fields))
    assert (result.victims, result.notebooks) == ({}, {})
    assert result.jobs["urgent"].message.endswith("the admin has paused loans and preemption")


def test_nobody_is_preempted_for_a_job_that_must_not_or_for_a_pending_pod():
    assert victims(replace(URGENT, preempts=False), admitted_workloads=singles()) == []
    assert (
        victims(
            URGENT, admitted_workloads=singles(), foreign_pods=[ForeignPendingPod("x", "eager", requirements(2), True)]
        )
        == []
    )


def test_a_namespace_over_its_share_gives_up_only_the_excess():
    assert victims(*(job(f"j{n}", created=n) for n in range(4)), admitted_workloads=singles()) == ["r2", "r3"]
    assert victims(job(workers=3), admitted_workloads=singles()) == []
    assert victims(job(), admitted_workloads=singles(priority=1)) == []
    assert victims(job(), admitted_workloads=singles("team")) == []


def test_a_guarantee_is_taken_back_from_any_priority_and_is_safe_from_any():
    assert victims(job(workers=3), admitted_workloads=singles(priority=9), policy=policy(team=Share(guarantee=3))) == [
        "r1",
        "r2",
        "r3",
    ]
    assert victims(job(priority=9), admitted_workloads=singles(), policy=policy(other=Share(guarantee=3))) == ["r3"]
    assert victims(URGENT, admitted_workloads=singles(), policy=policy(other=Share(guarantee=3))) == []


def test_freed_gpus_are_held_against_the_victim_and_any_newcomer():
    jobs = job("victim", gpus=2, created=-9), job("top", gpus=2, priority=9), URGENT
    assert started(plan(snapshot(*jobs, nodes=[node("n")], borrowers=["urgent"]))) == ["urgent"]
    assert not started(plan(snapshot(*jobs, nodes=[node("n")], pods=[pod("a", "n", 1, stay=Stay.LEAVING)])))


def test_mig_slices_are_planned_apart_from_whole_gpus():
    mig = "nvidia.com/mig-1g.10gb"
    sliced = PendingWorkload(
        "sliced",
        "team",
        "sliced",
        at(0),
        2,
        PodRequirements({mig: 3, "pods": 1}, {}).charged(TOTAL_GPUS),
        mig,
        priority=1,
    )
    nodes = [node("whole"), Node("mig", {mig: 7, "pods": 110}, {})]
    result = plan(
        snapshot(
            sliced, replace(sliced, key="more", created=at(1)), nodes=nodes, admitted_workloads=[running("r", "whole")]
        )
    )
    assert (result.jobs["sliced"], result.victims, sliced.gpus) == (Start(("mig", "mig")), {}, 6)


def test_a_claim_saves_first_then_preempts_and_restarts_once_the_room_is_free():
    def claim(saved, **fields):
        give_back_requests = [lent("lab", "n", claimed=True, saved=saved)]
        return plan(
            snapshot(job("queued", priority=9), nodes=[node("n")], give_back_requests=give_back_requests, **fields)
        )

    training = [running("train", "n", priority=9, namespace="secret")]
    assert (
        claim(False, admitted_workloads=training).victims,
        list(claim(False, admitted_workloads=training).notebooks),
    ) == ({}, ["lab"])
    preempting = claim(True, admitted_workloads=training)
    assert list(preempting.victims) == ["train"]
    assert preempting.waiting["lab"].message == "preempting a job in another namespace"
    stopping = claim(True, pods=[pod("train", "n", 1, stay=Stay.LEAVING)])
    assert (stopping.notebooks["lab"].restart, started(stopping)) == (False, [])
    assert claim(True).notebooks["lab"].restart


def test_a_claim_that_cannot_be_met_is_told_why_and_holds_the_reservation():
    fields = {"nodes": [node("n")], "admitted_workloads": [running("train", "n", gpus=1, preemptible=False)]}
    result = plan(snapshot(job("small"), give_back_requests=[lent("lab", "n", claimed=True)], **fields))
    assert "job train holds 1 and is not preemptible" in result.waiting["lab"].message
    assert "reserved for notebook lab" in result.jobs["small"].message


def test_only_a_claim_on_lent_or_guaranteed_gpus_preempts():
    assert victims(give_back_requests=[lent("lab", "node1", saved=True)], admitted_workloads=singles()) == []
    assert (
        victims(
            give_back_requests=[lent("lab", "node1", saved=True, claimed=True, preempts=False)],
            admitted_workloads=singles(),
        )
        == []
    )


def pending(**fields):
    pending_notebook = PendingNotebook("new", "team", at(0), GPU, requirements(2), name="new-0", gated=False, **fields)
    return {
        "pending_notebooks": [pending_notebook],
        "foreign_pods": [ForeignPendingPod("team", "new-0", requirements(2), True)],
    }


def test_a_new_notebook_preempts_only_within_its_guarantee_and_borrows_in_any_case():
    assert victims(admitted_workloads=singles(), **pending(guaranteed=True)) == ["r2", "r3"]
    assert victims(admitted_workloads=singles(), **pending()) == []
    result = plan(snapshot(nodes=[node("n")], lenders=[idle("lab", "n")], **pending()))
    assert result.notebooks["lab"].borrower.title == "notebook new-0"


def test_room_that_was_made_for_a_new_notebook_is_not_given_to_a_job():
    result = plan(snapshot(job(priority=9), nodes=[node("n")], **pending()))
    assert (started(result), result.nominated_nodes) == ([], {"new": "n"})
