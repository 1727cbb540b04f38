"""Jobs go from the queue to bound pods, through the real kube-scheduler."""

import requests

from tests.api.gangs import bound, nodes_of, running
from tests.objects import (
    GPU,
    claim,
    condition,
    env_of,
    events,
    job,
    live,
    pod,
    resource_quota,
    template,
    until_job,
    workers,
)


def test_a_gang_runs_from_the_queue_to_its_end(kubectl, kubelet):
    kubectl.apply(job(workers=2, gpusPerWorker=2))
    pods = running(kubectl, kubelet, 2)
    assert sorted(nodes_of(pods)) == ["node1", "node2"]
    assert [env_of(each["spec"]["containers"][0])["RANK"] for each in pods] == ["0", "1"]
    assert kubectl.status("gtj", "train")["gpus"] == {"requested": 4, "allocated": 4}
    for each in pods:
        kubelet.exit(each)
    kubectl("wait", "gtj/train", "--for=condition=Complete")
    assert kubectl.status("gtj", "train")["phase"] == "Succeeded"
    told = kubectl.wait("events", lambda: (found := events(kubectl, "train"))[2:] and found)
    assert {event["reason"] for event in told} == {"Admitted", "Running", "Completed"}
    assert "finalizers" not in kubectl.get("gtj", "train")["metadata"]


def test_a_gang_waits_whole_and_says_for_whom(kubectl, kubelet, new_namespace):
    other = new_namespace()
    other.apply(pod("secret-project", {GPU: 1}, nodeName="node2"))
    kubectl.apply(job("first"))
    (first,) = bound(kubectl, 1, "first")
    kubectl.apply(job(workers=2, gpusPerWorker=2))
    status = until_job(kubectl, phase="Queued", reason="WaitingForGpus", says="job first holds 1")
    assert "a pod in another namespace holds 1" in status["message"]
    assert "secret-project" not in str(status)
    assert condition(status, "Admitted")["status"] == "False"
    assert workers(kubectl) == []
    kubelet.exit(first)
    other("delete", "pod", "secret-project")
    bound(kubectl, 2)


def test_a_burst_never_overcommits(kubectl, kubelet):
    kubectl.apply(*(job(f"job-{number}") for number in range(10)))

    def settled():
        phases = [each.get("status", {}).get("phase") for each in kubectl.items("gtj")]
        return all(phases) and phases

    assert sorted(kubectl.wait("every job to have a phase", settled)) == ["Queued"] * 6 + ["Starting"] * 4
    kubectl.wait(
        "four bound pods", lambda: [p["spec"].get("nodeName") for p in kubectl.items("pods")].count("node1") == 2
    )
    assert len(kubectl.items("pods")) == 4


def test_a_job_too_big_for_the_cluster_says_so_and_blocks_nobody(kubectl, kubelet):
    kubectl.apply(job("huge", gpusPerWorker=8))
    until_job(kubectl, "huge", reason="DoesNotFit", says="has 2 of nvidia.com/gpu where a worker needs 8")
    kubectl.apply(job(workers=2, gpusPerWorker=2))
    bound(kubectl, 2)
    kubelet.add_node("big", gpus=8)
    assert nodes_of(bound(kubectl, 1, "huge")) == ["big"]


def test_a_free_gpu_is_not_enough_without_memory(kubectl, kubelet):
    kubectl.apply(pod("hog", {"memory": "15Gi"}, nodeName="node1"))
    kubectl.apply(job(workers=2, gpusPerWorker=2, resources={"requests": {"memory": "4Gi"}}))
    until_job(kubectl, reason="WaitingForResources", says="node1 has 1Gi of memory free where a worker needs 4Gi")


def test_a_limit_range_counts(kubectl, kubelet):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "9"}}]
    kubectl.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "big"}, "spec": {"limits": limits}})
    kubectl.apply(job())
    until_job(kubectl, reason="DoesNotFit", says="has 8 of cpu where a worker needs 9")


def test_selectors_taints_and_cordons_are_honoured(kubectl, kubelet):
    kubelet.add_node("a100", labels={"gpu": "a100"}, spec={"taints": [{"key": "team", "effect": "NoSchedule"}]})
    kubelet.add_node("closed", labels={"gpu": "a100"}, spec={"unschedulable": True})
    kubectl.apply(job("barred", template=template(nodeSelector={"gpu": "a100"})))
    message = until_job(kubectl, "barred", reason="DoesNotFit", says="closed is cordoned")["message"]
    assert "a100 has the taint team" in message
    assert "each of node1, node2 does not match its nodeSelector" in message
    tolerations = [{"key": "team", "operator": "Exists"}]
    kubectl.apply(job(template=template(nodeSelector={"gpu": "a100"}, tolerations=tolerations)))
    assert nodes_of(bound(kubectl, 1)) == ["a100"]


def test_workers_that_refuse_each_others_company_are_spread(kubectl, kubelet):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"sublet.dev/job": "train"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    kubectl.apply(job(workers=2, template=template(affinity=affinity)))
    assert sorted(nodes_of(bound(kubectl, 2))) == ["node1", "node2"]


def test_a_rule_that_the_planner_does_not_know_releases_the_gang_and_tries_elsewhere(kubectl, kubelet):
    """The rule that the planner does not know is that two pods on one node cannot both write to one iSCSI disk."""
    kubelet.add_node("node3")
    disk = {"name": "disk", "iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2030-01.dev.sublet:disk", "lun": 0}}
    mounted = template({"volumeMounts": [{"name": "disk", "mountPath": "/disk"}]}, volumes=[disk])
    kubectl.apply(pod("writer", nodeName="node1", volumes=[disk]))
    kubectl.apply(job(workers=2, gpusPerWorker=2, template=mounted))
    assert sorted(nodes_of(bound(kubectl, 2, attempt=2))) == ["node2", "node3"]
    assert workers(kubectl, attempt=1) == []
    assert kubectl.status("gtj", "train")["failures"] == 0
    assert any("kube-scheduler refused worker 0" in event["message"] for event in events(kubectl, "train"))


def test_a_resource_quota_holds_the_whole_gang_back(kubectl, kubelet):
    kubectl.apply(resource_quota("team", {f"requests.{GPU}": "3"}))
    kubectl.wait("the quota to be counted", lambda: kubectl.status("quota", "team"))
    kubectl.apply(job(workers=4))
    until_job(kubectl, reason="QuotaExceeded", says="exceeded quota: team: the gang needs 4 of requests.nvidia.com/gpu")
    assert workers(kubectl) == []
    kubectl.apply(resource_quota("team", {f"requests.{GPU}": "4"}))
    until_job(kubectl, phase="Starting")


def test_a_refused_worker_rolls_the_gang_back_and_is_quoted(kubectl, kubelet):
    rule = f"object.metadata.namespace != '{kubectl.namespace}' || !object.metadata.name.startsWith('train-3-')"
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": kubectl.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [pods]},
        "validations": [{"expression": rule, "message": "no fourth"}],
    }
    binding = {"policyName": kubectl.namespace, "validationActions": ["Deny"]}
    kubectl.apply(common | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    kubectl.apply(common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    trial = f"namespaces/{kubectl.namespace}/pods?dryRun=All"
    kubectl.wait(
        "the policy", lambda: kubelet.request("POST", trial, pod("train-3-x"), tolerate=[422])["kind"] != "Pod"
    )
    kubectl.apply(job(workers=4))
    until_job(kubectl, phase="Queued", reason="CreationRefused", says="no fourth")
    kubectl.wait("the rollback", lambda: not workers(kubectl, attempt=1))


def test_a_read_write_once_volume_keeps_a_gang_on_one_node(kubectl, kubelet):
    kubectl.apply(job(workers=2, gpusPerWorker=2, checkpoint={"claimName": "data"}))
    until_job(kubectl, reason="WaitingForVolume", says="the PersistentVolumeClaim data does not exist")
    source = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}}
    on_node2 = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node2"]}]}
    source["nodeAffinity"] = {"required": {"nodeSelectorTerms": [on_node2]}}
    kubectl.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": source})
    kubectl.apply(claim("data", "ReadWriteOnce"))
    until_job(kubectl, reason="DoesNotFit", says="all on one node because the claim data is ReadWriteOnce")
    kubectl.wait("the claim to be bound", lambda: kubectl.status("pvc", "data")["phase"] == "Bound")
    kubectl.apply(job("small", workers=2, checkpoint={"claimName": "data"}))
    assert nodes_of(bound(kubectl, 2, "small")) == ["node2", "node2"]


def test_a_malformed_template_fails_only_its_own_job(kubectl, kubelet):
    bad = {
        "integer": (template({"env": [{"name": "N", "value": 1}]}), "spec.template.spec.containers[0].env[0].value"),
        "misspelt": (template(nodeSelecter={"a": "b"}), 'unknown field "spec.nodeSelecter"'),
        "mount": (template({"volumeMounts": [{"name": "no", "mountPath": "/a"}]}), "volumeMounts[0].name: Not found"),
        "shape": (template(tolerations="all"), "spec.template.spec.tolerations"),
        "quantity": (template({"resources": {"limits": {"memory": "lots"}}}), "resources.limits.memory: 'lots'"),
    }
    kubectl.apply(*(job(name, template=value) for name, (value, _) in bad.items()), job())
    for name, (_, field) in bad.items():
        until_job(kubectl, name, phase="Failed", reason="InvalidSpec", says=field)
    bound(kubectl, 1)


def test_a_restricted_namespace_gets_pods_that_meet_its_level(kubectl, kubelet):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted")
    kubectl.apply(job(framework="pytorch"), job("rooted", template=template(securityContext={"runAsUser": 0})))
    assert bound(kubectl, 1)[0]["spec"]["securityContext"]["runAsNonRoot"] is True
    until_job(kubectl, "rooted", phase="Queued", reason="CreationRefused", says="runAsUser=0")


def test_a_restarted_operator_goes_on_where_it_was(kubectl, kubelet, operator):
    kubectl.apply(job("steady", gpusPerWorker=2), job("partial", workers=2))
    (steady,) = running(kubectl, kubelet, 1, "steady")
    partial = bound(kubectl, 2, "partial")
    operator.kill()
    try:
        # This looks as if the operator had died before it created the pod.
        kubectl("delete", "pod", partial[1]["metadata"]["name"])
        kubectl.apply(job("tardy"))  # Jobs created in the same second are ordered by name, and this name sorts last.
    finally:
        operator.start()
    bound(kubectl, 2, "partial", attempt=2)
    until_job(kubectl, "tardy", phase="Queued")
    assert [each["metadata"]["uid"] for each in workers(kubectl, "steady")] == [steady["metadata"]["uid"]]
    assert len(live(kubectl.items("pods"))) == 3


def test_the_operator_answers_its_probe_and_stops_cleanly(operator):
    assert requests.get(f"http://127.0.0.1:{operator.health_port}/healthz").json() == {"planning": True}
    try:
        assert operator.stop() == 0
    finally:
        operator.start()


def test_a_second_attempt_finds_its_launcher_there(kubectl, kubelet):
    kubectl.apply(job(framework="pytorch", workers=2))
    kubectl("delete", "pod", bound(kubectl, 2)[0]["metadata"]["name"])
    bound(kubectl, 2, attempt=2)
    assert "CreationRefused" not in {event["reason"] for event in events(kubectl, "train")}
