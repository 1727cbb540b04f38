from sublet.planner import plan
from sublet.planner.model import ForeignPendingPod, Quota, Start
from tests.pure.planner.build import GPU, idle, job, lent, node, pod, requirements, snapshot


def moves(*jobs, **fields):
    return plan(snapshot(*jobs, **fields)).notebooks


def test_nothing_is_lent_while_free_gpus_will_do():
    assert moves(lenders=[idle("lab", "node1")]) == {}
    assert moves(job(gpus=2), lenders=[idle("lab", "node1")]) == {}


def test_the_longest_idle_lends_and_one_big_lender_beats_two_small():
    assert list(moves(job(gpus=2), lenders=[idle("new", "node1", since=9), idle("old", "node2", since=1)])) == ["old"]
    lenders = [idle("a", "node1", 1), idle("b", "node1", 1), idle("big", "node2", since=9)]
    assert list(moves(job(gpus=2), lenders=lenders)) == ["big"]


def test_a_save_that_has_begun_is_not_abandoned_for_a_better_lender():
    assert list(moves(job(gpus=2), lenders=[idle("a", "node1", since=9, save_begun=True), idle("b", "node2")])) == ["a"]


def test_nothing_is_lent_if_the_job_would_still_not_fit():
    assert moves(job(workers=2, gpus=2), lenders=[idle("lab", "node1")], pods=[pod("a", "node2", 1)]) == {}
    # The shrunk notebook keeps its CPUs.
    assert moves(job(workers=2, gpus=2, cpu=4000), lenders=[idle("lab", "node1", cpu=6000)]) == {}
    assert moves(job(workers=2, gpus=2), lenders=[idle("lab", "node1", keeps=1)]) == {}


def test_nothing_is_lent_on_a_node_that_the_notebook_could_not_return_to():
    quotas = [Quota("team", "cap", {f"requests.{GPU}": 2}, {})]
    nodes = [node("node1", closed="is cordoned"), node("node2")]
    assert moves(job(gpus=2), nodes=nodes, lenders=[idle("lab", "node1")], quotas=quotas) == {}


def test_a_loan_makes_room_in_a_resource_quota_only_in_its_own_namespace():
    quotas = [Quota("team", "cap", {f"requests.{GPU}": 2}, {f"requests.{GPU}": 2})]
    assert list(moves(job(gpus=2), lenders=[idle("lab", "node1")], quotas=quotas)) == ["lab"]
    theirs = idle("lab", "node1", namespace="other")
    assert moves(job(gpus=2), lenders=[theirs], pods=[pod("a", "node2", 2)], quotas=quotas) == {}


def test_nothing_is_lent_for_a_pending_pod_to_take():
    fields = {"lenders": [idle("lab", "node1")], "pods": [pod("a", "node2", 2)]}
    result = plan(
        snapshot(job(gpus=2), foreign_pods=[ForeignPendingPod("team", "eager", requirements(1), True)], **fields)
    )
    assert result.notebooks == {}
    assert "pod eager is Pending" in result.jobs["train"].message
    assert list(
        moves(job(gpus=2), foreign_pods=[ForeignPendingPod("team", "huge", requirements(8), True)], **fields)
    ) == ["lab"]


def test_no_notebook_restarts_until_all_have_saved_and_the_job_has_passed_a_dry_run():
    def restarts(second_saved, dry_run_fresh):
        lenders = [idle("a", "node1", saved=True), idle("b", "node2", saved=second_saved)]
        return [
            move.restart
            for move in moves(job(workers=2, gpus=2, dry_run_fresh=dry_run_fresh), lenders=lenders).values()
        ]

    assert restarts(False, True) == restarts(True, False) == [False, False]
    assert restarts(True, True) == [True, True]


def test_free_gpus_are_held_for_a_job_that_is_borrowing_the_rest():
    result = plan(snapshot(job("big", 2, 2), job("small", created=1), lenders=[idle("lab", "node1")]))
    assert result.jobs["big"].borrowing
    assert result.jobs["small"].reason == "WaitingForGpus"


def test_lent_gpus_go_to_their_borrower_before_an_older_job_or_a_claim():
    fields = {"give_back_requests": [lent("lab", "node1", claimed=True)], "borrowers": ["borrower"]}
    result = plan(snapshot(job("older"), job("borrower", 2, 2, created=1), **fields))
    assert [name for name, decision in result.jobs.items() if isinstance(decision, Start)] == ["borrower"]
    assert result.notebooks == {}


def test_gpus_go_back_only_after_the_queue_unless_they_are_claimed():
    assert moves(job(workers=2, gpus=2), give_back_requests=[lent("lab", "node1")]) == {}
    assert moves(job(workers=2, gpus=2), give_back_requests=[lent("lab", "node1", claimed=True)])[
        "lab"
    ].requirements == requirements(2)


def test_gpus_go_back_on_the_same_node_if_they_can():
    assert moves(give_back_requests=[lent("lab", "node2", cpu=8000)])["lab"].node == "node2"
    assert moves(give_back_requests=[lent("lab", "node2")], pods=[pod("a", "node2", 1)])["lab"].node == "node1"


def test_two_notebooks_are_not_promised_the_same_gpus():
    give_back_requests = [lent("second", "node1", since=2), lent("first", "node1", since=1)]
    assert list(moves(give_back_requests=give_back_requests, pods=[pod("a", "node2", 2)])) == ["first"]
