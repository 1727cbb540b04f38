from sublet.api import GpuLoan, NotebookGpuQuota
from sublet.client.facts import JobFacts, NodeFacts, PodFacts, pod_facts
from sublet.client.overview import Facts, nodes_in_use
from tests.objects import GPU, pod


def training(name, phase="Running"):
    return JobFacts(name, "team", name, "", GPU, 2, phase, None, "Running", "", False)


def shares(facts):
    return {node.name: [(s.state, s.gpus, s.holder) for s in node.shares] for node in nodes_in_use(facts)}


def test_lent_gpus_are_the_borrowers_and_then_free_ones():
    row = {"name": "lab-0", "phase": "Lent", "gpusRequested": 4, "gpusHeld": 1}
    quota = NotebookGpuQuota.model_validate({"metadata": {"namespace": "team"}, "status": {"notebooks": [row]}})
    record = {"podName": "lab-0", "gpusGranted": 1, "cause": "Job", "lentOn": "n2", "borrower": {"uid": "b"}}
    spec = {"ownerKind": "StatefulSet", "ownerName": "lab", "gpuResource": GPU}
    loan = GpuLoan.model_validate({"metadata": {"namespace": "team"}, "spec": spec, "status": record})
    pods = [PodFacts("team", n, "n2", {GPU: g}, n) for n, g in (("a", 2), ("b", 2), ("lab-0", 1), ("web", 1))]
    nodes = [NodeFacts("n10", {GPU: 2, "example.com/nic": 9}, "", "cordoned"), NodeFacts("n2", {GPU: 8}, "", "")]
    found = shares(Facts(None, nodes, pods, [training("a"), training("b")], [quota], [loan]))
    assert list(found) == ["n2", "n10"]
    assert found["n10"] == [("unavailable", 2, "")]
    assert found["n2"] == [
        ("training", 2, "job/a"),
        ("lent", 1, ""),
        ("lent", 2, "job/b"),
        ("in use", 1, "notebook/lab-0"),
        ("other", 1, "pod/web"),
        ("free", 1, ""),
    ]


def test_what_one_namespace_cannot_see_is_not_called_free():
    mine = [PodFacts("team", "web", "n1", {GPU: 1}, "")]
    assert shares(Facts("team", [NodeFacts("n1", {GPU: 2}, "", "")], mine))["n1"][1] == ("hidden", 1, "")
    assert shares(Facts("team", [], mine)) == {"n1": [("other", 1, "pod/web")]}


def test_a_pod_holds_what_kubernetes_counts():
    def init(gpus, **more):
        return {"name": f"init-{gpus}", "resources": {"limits": {GPU: str(gpus)}}} | more

    def held(*inits, **spec):
        raw = pod("p", {GPU: "1", "cpu": "2"}, initContainers=inits, **{"nodeName": "n"} | spec)
        raw["metadata"]["namespace"] = "team"
        return (facts := pod_facts(raw)) and facts.resources

    assert held(init(3)) == {GPU: 3}
    assert held(init(2, restartPolicy="Always"), init(4)) == {GPU: 6}
    assert held(nodeName=None) is None


def test_only_a_running_job_is_training():
    phases = {"Running": "training", "Starting": "starting", "Queued": "stopping", "Failed": "stopping"}
    pods = [PodFacts("team", phase, phase, {GPU: 2}, phase) for phase in phases]
    found = shares(Facts(None, [], pods, [training(phase, phase) for phase in phases]))
    assert {node: state for node, [(state, _, _)] in found.items()} == phases
