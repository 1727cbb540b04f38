"""Work that the last release started is finished by this code, with nothing lost."""

import pytest

from dev import shell
from dev.demo.notebook import Notebook
from dev.paths import ROOT
from tests.cluster.helm import uninstall
from tests.cluster.notebooks import lab, last_line, until_whole
from tests.objects import claim, job, quota, until_job, workers

pytestmark = pytest.mark.slow

LAST_RELEASE = "a5fc583"

# Worker 0 writes a checkpoint and waits. An attempt that finds the checkpoint prints it and ends.
RESUMES = (
    "cat /checkpoint/step && exit 0; trap 'exit 0' TERM;"
    ' if [ "$RANK" = 0 ]; then until [ -e /tmp/save ]; do sleep 1; done; echo "step 41" > /checkpoint/step; fi;'
    " sleep 3600 & wait"
)


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shell.run("git", "archive", "--output", folder / "source.tar", LAST_RELEASE, cwd=ROOT)
    shell.run("tar", "--extract", "--file", "source.tar", cwd=folder)
    return folder


@pytest.fixture
def last_release(cluster, kubectl, released_source):
    uninstall()
    cluster.up(source=released_source)
    yield
    cluster.up()


def uids(pods):
    return [each["metadata"]["uid"] for each in pods]


@pytest.mark.parametrize(("action", "step"), [("Shrink", "Lent"), ("Stop", "Stopped")])
@pytest.mark.usefixtures("last_release")
def test_running_and_queued_jobs_and_a_loan_all_finish_after_an_upgrade(cluster, kubectl, action, step):
    kubectl.apply(quota(idleAfter="3s", action=action), *lab(), claim("checkpoints"))
    Notebook(kubectl).run("import numpy; weights = numpy.arange(4); alias = weights")
    kubectl.apply(job("train", RESUMES, workers=2, gpusPerWorker=2, checkpoint={"claimName": "checkpoints"}))
    until_job(kubectl, phase="Running")
    kubectl.wait("the loan", lambda: kubectl.status("gpuloan", "statefulset-lab-0").get("step") == step)
    kubectl.apply(job("next", workers=2, gpusPerWorker=2))
    until_job(kubectl, "next", phase="Queued")
    gang = workers(kubectl)
    first = gang[0]["metadata"]["name"]
    kubectl("exec", first, "--", "sh", "-c", "touch /tmp/save; until [ -s /checkpoint/step ]; do sleep 1; done")

    cluster.up()
    kubectl.apply(job("new", gpusPerWorker=0))
    until_job(kubectl, "new", phase="Succeeded")
    until_job(kubectl, phase="Running", attempt=1)
    assert uids(workers(kubectl)) == uids(gang)

    kubectl("delete", "pod", first)
    assert until_job(kubectl, phase="Succeeded", attempt=2)["failures"] == 0
    assert [kubectl("logs", each["metadata"]["name"]) for each in workers(kubectl, attempt=2)] == ["step 41\n"] * 2
    until_job(kubectl, "next", phase="Succeeded", attempt=1)
    until_whole(kubectl)
    assert last_line(kubectl, "print(weights, alias is weights)") == "[0 1 2 3] True"
