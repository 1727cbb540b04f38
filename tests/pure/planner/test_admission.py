import pytest

from sublet.gpus import DEVICE_CLASS_RESOURCE
from sublet.planner import plan
from sublet.planner.constraints import NODE_NAME, Node, NodeRule, Requirement, Taint, Toleration
from sublet.planner.model import ForeignPendingPod, Layout, PodUsage, Quota, Start, Stay
from tests.pure.planner.build import GPU, idle, job, node, pod, requirements, running, snapshot


def decide(*jobs, **fields):
    return plan(snapshot(*jobs, **fields)).jobs


def test_a_gang_is_packed_where_it_leaves_whole_nodes_free():
    nodes = [node("empty", 8), node("half", 8), node("tight", 8)]
    pods = [pod("a", "half", 4), pod("b", "tight", 7)]
    assert decide(job(workers=2), nodes=nodes, pods=pods)["train"] == Start(("half", "half"))
    assert decide(job(workers=9), nodes=nodes, pods=pods)["train"] == Start(("empty",) * 8 + ("tight",))


@pytest.mark.parametrize(
    ("offered", "says"),
    [
        ({"amd.com/gpu": 8}, "has no GPUs of nvidia.com/gpu, but offers amd.com/gpu"),
        ({f"{DEVICE_CLASS_RESOURCE}gpu.nvidia.com": 8}, "but offers the DeviceClass gpu.nvidia.com"),
        ({"amd.com/gpu": 0, "rdma/hca": 1}, "has 0 of nvidia.com/gpu where a worker needs 2"),
        ({"amd.com/gpu": 8, GPU: 1}, "has 1 of nvidia.com/gpu where a worker needs 2"),
    ],
)
def test_a_job_that_asks_for_gpus_by_the_wrong_name_is_told_the_right_one(offered, says):
    wait = decide(job(gpus=2), nodes=[Node("a", {"pods": 110} | offered, {})])["train"]
    assert says in wait.message


@pytest.mark.parametrize("layout", [Layout.SPREAD, Layout.ONE_PER_NODE])
def test_a_gang_can_be_spread(layout):
    assert decide(job(workers=2, layout=layout))["train"] == Start(("node1", "node2"))


def test_free_gpus_on_different_nodes_do_not_add_up():
    wait = decide(job(gpus=2), pods=[pod("a", "node1", 1), pod("b", "node2", 1)])["train"]
    assert wait.message == "needs 2 GPUs; node1 has 1 free: pod a holds 1; node2 has 1 free: pod b holds 1"


def test_the_oldest_job_goes_first_and_one_that_cannot_start_blocks_nobody():
    decisions = decide(job("new", 3, created=3), job("old", 3, created=2), job("huge", 5), job("small", created=4))
    assert [name for name, decision in decisions.items() if isinstance(decision, Start)] == ["old", "small"]
    assert decisions["huge"].reason == "DoesNotFit"


def test_room_that_is_coming_free_is_held_for_the_job_that_waits_for_it():
    decisions = decide(job("big", 2, 2), job("small", created=1), pods=[pod("a", "node1", 2, stay=Stay.LEAVING)])
    assert decisions["big"].reason == "WaitingForPodsToStop"
    assert decisions["small"].reason == "WaitingForGpus"


def test_room_that_is_promised_is_not_given_away():
    assert decide(job(gpus=2), pods=[pod("a", "node1", 1, stay=Stay.ARRIVING)])["train"] == Start(("node2",))


def test_a_job_that_is_not_ready_keeps_its_place():
    decisions = decide(job("first", 2, 2, ready=False), job("second", created=1))
    assert not any(isinstance(decision, Start) for decision in decisions.values())


def test_a_pod_that_the_scheduler_is_about_to_place_is_counted():
    assert decide(
        job(workers=2, gpus=2), foreign_pods=[ForeignPendingPod("team", "new", requirements(1), refused=False)]
    )["train"].message
    assert isinstance(
        decide(job(workers=2, gpus=2), foreign_pods=[ForeignPendingPod("team", "stuck", requirements(1), True)])[
            "train"
        ],
        Start,
    )


def test_a_node_that_refused_is_the_last_resort():
    assert decide(job(avoid=frozenset({"node1"})))["train"] == Start(("node2",))
    assert decide(job(workers=3, avoid=frozenset({"node1"})))["train"].nodes.count("node1") > 0


def test_a_resource_quota_is_shared_by_the_jobs_of_one_cycle():
    quotas = [Quota("team", "cap", {f"requests.{GPU}": 3}, {})]
    decisions = decide(job("a", 2), job("b", 2, created=1), job("c", 2, created=2, namespace="other"), quotas=quotas)
    assert decisions["b"].message.endswith(
        "the gang needs 2 of requests.nvidia.com/gpu, and 1 of 3 is left; job a holds 2"
    )
    assert isinstance(decisions["c"], Start)


def test_a_reason_gives_details_only_from_the_jobs_own_namespace():
    notebooks = [
        PodUsage("team", "notebook lab-0", requirements(2), "node1", doing="cannot lend", detail="ours is unsavable"),
        PodUsage(
            "other", "notebook secret-0", requirements(2), "node2", doing="cannot lend", detail="secret is unsavable"
        ),
    ]
    assert decide(job(workers=2, gpus=2), pods=notebooks)["train"].message == (
        "needs 2 GPUs for each of 2 workers; node1 has 0 free: notebook lab-0 holds 2 and cannot lend (ours is"
        " unsavable); node2 has 0 free: a notebook in another namespace holds 2 and cannot lend"
    )


@pytest.mark.parametrize(
    ("requirement", "matches"),
    [
        (Requirement("memory", "In", ("40", "80")), True),
        (Requirement("memory", "NotIn", ("80",)), False),
        (Requirement("absent", "NotIn", ("80",)), True),
        (Requirement("memory", "Exists"), True),
        (Requirement("memory", "DoesNotExist"), False),
        (Requirement("memory", "Gt", ("40",)), True),
        (Requirement("memory", "Lt", ("80",)), False),
        (Requirement("absent", "Gt", ("1",)), False),
        (Requirement(NODE_NAME, "In", ("a100",)), True),
    ],
)
def test_node_affinity(requirement, matches):
    wanted = requirements(1, rules=(NodeRule("its node affinity", ((requirement,),)),))
    assert (wanted.barred_from(node("a100", labels={"memory": "80"})) is None) == matches


@pytest.mark.parametrize(
    ("toleration", "tolerated"),
    [
        (Toleration(), True),
        (Toleration("team"), True),
        (Toleration("team", "vision", "NoSchedule"), True),
        (Toleration("team", "speech"), False),
        (Toleration("team", None, "NoExecute"), False),
    ],
)
def test_taints(toleration, tolerated):
    taints = Taint("team", "vision", "NoSchedule"), Taint("soft", "", "PreferNoSchedule")
    assert (requirements(1, tolerations=(toleration,)).barred_from(node("n", taints=taints)) is None) == tolerated


def test_a_job_that_may_not_disturb_takes_only_free_gpus_and_holds_none():
    doomed = job("doomed", 2, 2, priority=9, may_disturb=False, reserved=True)
    assert isinstance(decide(doomed)["doomed"], Start)
    for taken in ({"lenders": [idle("lab", "node1")]}, {"admitted_workloads": [running("low", "node1")]}):
        result = plan(snapshot(doomed, job("small", created=1), **taken))
        assert (result.notebooks, result.victims, result.reserved) == ({}, {}, None)
        assert result.jobs["small"] == Start(("node2",))
        assert "takes only free GPUs" in result.jobs["doomed"].message
