"""The nodes, teams, priorities and volumes that a soak starts with."""

from dev.bench.rig import GPU
from dev.bench.soak.run import Run, deck
from dev.bench.soak.sandbox import Machine
from dev.demo.kubectl import Json
from sublet.cluster.kinds import Node, PersistentVolume, PersistentVolumeClaim, PriorityClass, StorageClass

TEAMS = TEAM_WITH_CAPS, TEAM_WITH_QUOTA, TEAM_WITH_GUARANTEE = "team-a", "team-b", "team-c"
CANARIES, OUTSIDERS = "team-canary", "team-outside"

BATCH, LAB, CANARY, CONTESTED, REARRANGED = "batch", "lab", "canary", "contested", "rearranged"
"""The node pools. Notebooks run in `lab`. The last three are tainted, and take only jobs that name them."""
# The number of nodes, and the GPUs of each.
_POOLS = {BATCH: (14, 8), LAB: (4, 4), CANARY: (1, 2), CONTESTED: (3, 2), REARRANGED: (2, 4)}
_CLOCK_SKEWS = (-2400, -45, 0, 3600)

SHARED_CLAIM, SINGLE_NODE_CLAIMS = "shared-disk", ("block-disk", "local-disk")
_ONE_GIB = {"storage": "1Gi"}


async def build(run: Run) -> dict[str, Machine]:
    machines = {}
    for pool, (nodes, gpus) in _POOLS.items():
        for number, skew in zip(range(nodes), deck(run.dice(pool), _CLOCK_SKEWS), strict=False):
            name = f"{pool}-node-{number}"
            machines[name] = Machine(name, pool, gpus, skew)
            if skew:
                run.history.note("skewed clock", node=name, seconds=skew)
    await run.rig.create_all((Node, "", _node(machine)) for machine in machines.values())
    await run.rig.add_namespaces([*TEAMS, CANARIES, OUTSIDERS])
    for name, value in (("low", -10), ("high", 100)):
        await run.create(PriorityClass, "", {"metadata": {"name": name}, "value": value})
    local = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
    await run.create(StorageClass, "", {"metadata": {"name": "local"}} | local)
    for number, team in enumerate(TEAMS):
        await add_claim(run, team, SHARED_CLAIM, "ReadWriteMany")
        await add_claim(run, team, SINGLE_NODE_CLAIMS[0], "ReadWriteOnce")
        await _add_local_claim(run, team, SINGLE_NODE_CLAIMS[1], f"{BATCH}-node-{number}")
    return machines


def _node(machine: Machine) -> Json:
    room = {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: str(machine.gpus)}
    taints = [{"key": machine.pool, "effect": "NoSchedule"}] if machine.pool not in (BATCH, LAB) else []
    return {
        "metadata": {"name": machine.name, "labels": {"kubernetes.io/hostname": machine.name, "pool": machine.pool}},
        "spec": {"taints": taints},
        "status": {"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }


async def add_claim(run: Run, namespace: str, name: str, mode: str) -> None:
    """Creates a claim, and a volume for it that any node can attach. Nothing ever mounts the volume."""
    volume, common = f"{namespace}-{name}", {"accessModes": [mode], "storageClassName": ""}
    spec: Json = common | {"capacity": _ONE_GIB, "hostPath": {"path": "/none"}}
    await run.create(PersistentVolume, "", {"metadata": {"name": volume}, "spec": spec})
    spec = common | {"resources": {"requests": _ONE_GIB}, "volumeName": volume}
    await run.create(PersistentVolumeClaim, namespace, {"metadata": {"name": name}, "spec": spec})


async def _add_local_claim(run: Run, namespace: str, name: str, node: str) -> None:
    """Creates a claim, and a volume on one node. kube-scheduler binds the claim to a local volume for its first pod."""
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    spec: Json = common | {"capacity": _ONE_GIB, "local": {"path": "/none"}}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    await run.create(PersistentVolume, "", {"metadata": {"name": f"disk-of-{node}"}, "spec": spec})
    spec = common | {"resources": {"requests": _ONE_GIB}}
    await run.create(PersistentVolumeClaim, namespace, {"metadata": {"name": name}, "spec": spec})
