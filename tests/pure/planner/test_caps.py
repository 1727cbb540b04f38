from dataclasses import replace

from sublet.planner import plan
from sublet.planner.constraints import CAP_PREFIX, PodRequirements
from sublet.planner.model import PendingNotebook, Quota, Stay
from tests.pure.planner.build import GPU, at, idle, job, lent, pod, requirements, snapshot

KEY = f"{CAP_PREFIX}notebooks"


def cap(gpus):
    return [Quota("team", "notebooks", {KEY: gpus}, {})]


def capped(each):
    return replace(each, quota_usage={**each.quota_usage, KEY: each.requests[GPU]})


def member(notebook):
    shapes = [field for field in ("requirements", "shrunk", "with_all_gpus") if hasattr(notebook, field)]
    return replace(notebook, **{field: capped(getattr(notebook, field)) for field in shapes})


def pending_notebook(name, created=0, **fields):
    return PendingNotebook(name, "team", at(created), GPU, capped(requirements(2)), **fields)


def kept(result):
    return {name: move.requirements.requests.get(GPU) for name, move in result.notebooks.items()}


def test_gates_open_in_order_until_the_cap_is_reached():
    result = plan(snapshot(pending_notebooks=[pending_notebook(f"n{n}", created=-n) for n in range(10)], quotas=cap(5)))
    assert [name for name, wait in result.pending_notebooks.items() if wait is None] == ["n9", "n8"]
    assert result.pending_notebooks["n0"].message == "it needs 2 GPUs, and 1 of its quota's maxGpus (5) are left"


def test_a_new_notebook_does_not_take_gpus_that_are_on_their_way_to_a_job():
    pending_notebooks = [pending_notebook("can_wait_at_gate"), pending_notebook("hub", can_wait_at_gate=False)]
    world = snapshot(
        job(workers=2, gpus=2),
        pods=[pod("a", "node1", 2, stay=Stay.LEAVING)],
        pending_notebooks=pending_notebooks,
        borrowers=["train"],
    )
    assert [name for name, wait in plan(world).pending_notebooks.items() if wait is None] == ["hub"]


def test_only_the_excess_is_taken_and_from_the_longest_idle():
    lenders = [member(idle("new", "node1", since=9)), member(idle("old", "node2"))]
    assert kept(plan(snapshot(lenders=lenders, quotas=cap(4)))) == {}
    assert kept(plan(snapshot(lenders=lenders, quotas=cap(3)))) == {"old": 1}
    assert kept(plan(snapshot(lenders=lenders, quotas=cap(1)))) == {"old": 0, "new": 1}


def test_gpus_go_back_only_within_the_cap():
    give_back_requests = [member(lent("first", "node1")), member(lent("second", "node2", since=1))]
    assert kept(plan(snapshot(give_back_requests=give_back_requests, quotas=cap(3)))) == {"first": 2}


def test_a_lender_keeps_what_the_job_does_not_need_unless_it_stops():
    fields = {"pods": [pod("a", "node2", 2)]}
    assert kept(plan(snapshot(job(), lenders=[idle("lab", "node1")], **fields))) == {"lab": 1}
    assert kept(plan(snapshot(job(), lenders=[idle("lab", "node1", must_give_up=2)], **fields))) == {"lab": 0}
    stopping = replace(idle("lab", "node1"), shrunk=PodRequirements({}, {}))
    assert kept(plan(snapshot(job(), lenders=[stopping], **fields))) == {"lab": None}
