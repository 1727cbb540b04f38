"""An unexpected exception about one notebook harms only that notebook."""

import pytest

from sublet import jupyter
from sublet.cluster.pod import Pod
from sublet.notebooks import controller
from sublet.notebooks.snapshot import NotebookSnapshot
from sublet.notebooks.status import quota
from tests.pure.notebooks.build import raw_pod
from tests.pure.notebooks.cluster import Cluster

GATED = {"nodeName": None, "schedulingGates": [{"name": "sublet.dev/loan"}]}
# Each is a function, and how to find in its arguments the name of the pod that it is about.
PLACES = {
    "assessing": (controller, "assess", lambda notebook, *_: notebook.name),
    "adding to the snapshot": (NotebookSnapshot, "_capped", lambda snapshot, *_: snapshot._notebook.name),
    "reading the plan": (controller.NotebookController, "_with_plan", lambda _, view, *__: view.notebook.name),
    "choosing an action": (controller, "next_action", lambda _, __, view, *___: view.notebook.name),
    "saving": (jupyter, "save", lambda server: server.host),
    "notifying": (controller, "notification_for", lambda view, _: view.notebook.name),
    "describing": (quota, "row_of", lambda view: view.notebook.name),
}


@pytest.fixture
async def cluster(monkeypatch):
    cluster = Cluster(monkeypatch, gpus=4)
    yield cluster
    await cluster.tasks.cancel()


def break_for(monkeypatch, pod, place):
    holder, name, pod_of = PLACES[place]
    working = getattr(holder, name)

    def broken(*arguments, **options):
        if pod_of(*arguments) == pod:
            raise RuntimeError("a bug")
        return working(*arguments, **options)

    monkeypatch.setattr(holder, name, broken)


def rows(cluster):
    return {row.name: row for row in cluster.cache.notebook_quotas.get("team", "quota").status.notebooks}


@pytest.mark.parametrize("place", PLACES)
async def test_a_job_gets_its_gpus_although_the_longest_idle_notebook_fails(cluster, monkeypatch, caplog, place):
    await cluster.add_notebook("bad")
    await cluster.add_notebook("good")
    await cluster.wait(lambda: [row.phase for row in rows(cluster).values()] == ["Idle", "Idle"])
    await cluster.tick()
    break_for(monkeypatch, "bad-0", place)
    cluster.add_job()
    await cluster.wait(cluster.job_runs, seconds=40)
    await cluster.wait(lambda: "Lent" in (cluster.loan("bad").get("step"), cluster.loan("good").get("step")))
    assert "RuntimeError: a bug" in caplog.text
    assert cluster.variables("bad") == cluster.variables("good") == {"answer": 42}
    assert cluster.held("bad") + cluster.held("good") == 2
    assert "good-0" in rows(cluster)


async def test_a_notebook_that_cannot_be_assessed_says_so_and_still_counts_against_its_cap(cluster, monkeypatch):
    await cluster.add_notebook("bad", maxGpus=3, reclaim="Never")
    break_for(monkeypatch, "bad-0", "assessing")
    cluster.put(Pod, "team", raw_pod("new", owner=None, started=None, **GATED))
    await cluster.wait(lambda: "new" in rows(cluster))
    await cluster.tick()
    assert cluster.objects[Pod, "team", "new"]["spec"]["schedulingGates"]
    assert (rows(cluster)["bad-0"].phase, rows(cluster)["bad-0"].gpus_held) == ("Unknown", 2)
    assert "unexpected error" in rows(cluster)["bad-0"].message


@pytest.mark.parametrize("place", ["assessing", "adding to the snapshot"])
async def test_a_failure_does_not_let_a_pod_past_its_cap(cluster, monkeypatch, place):
    await cluster.add_notebook("good", maxGpus=3, reclaim="Never")
    break_for(monkeypatch, "bad", place)
    cluster.put(Pod, "team", raw_pod("bad", owner=None, started=None, **GATED))
    await cluster.wait(lambda: "bad" in rows(cluster))
    await cluster.tick()
    assert cluster.objects[Pod, "team", "bad"]["spec"]["schedulingGates"]


async def test_a_move_goes_on_after_a_failure_has_passed(cluster, monkeypatch):
    await cluster.add_notebook(reclaim="WhenIdle")
    await cluster.reach("Saving")
    with monkeypatch.context() as briefly:
        break_for(briefly, "lab-0", "assessing")
        await cluster.tick()
    await cluster.reach("Lent")
    assert cluster.events() == ["Lending", "Lent"]
