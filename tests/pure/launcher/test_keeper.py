"""A worker that keeps its log and files on a claim that it mounts."""

import json

import pytest


@pytest.fixture
def claim(tmp_path_factory):
    return tmp_path_factory.mktemp("claim")


def run(node, claim, script):
    settings = {"claim": "results", "mount": str(claim), "folder": "job", "uid": "u", "attempt": "1"}
    return node.run(node.script(script), {"SUBLET_OUTPUT": json.dumps(settings | {"syncRequest": "sync"})})


def test_a_file_that_training_deletes_is_removed_and_the_rest_is_kept(node, claim):
    script = """
    mark("old.pt"); mark("sync")
    while os.path.exists("sync"): time.sleep(0.01)
    mark("new.pt", "weights"); os.remove("old.pt"); print("done")
    """
    assert run(node, claim, script).exit_code == 0
    assert {path.name: path.read_text() for path in claim.glob("job/*.pt")} == {"new.pt": "weights"}
    assert (claim / "job/.sublet/logs/u/1-0/0").read_text().endswith(" done\n")


def test_a_file_that_cannot_be_kept_fails_the_worker(node, claim):
    (claim / "job/model.pt").mkdir(parents=True)
    worker = run(node, claim, "mark('model.pt')")
    assert worker.exit_code == 74
    assert "could not be kept in the claim results: model.pt: Is a directory" in worker.report["failure"]["output"]


def test_a_claim_that_cannot_be_written_from_the_start_only_warns(node, claim):
    (claim / "job").touch()
    worker = run(node, claim, "mark('model.pt')")
    assert worker.exit_code == 0
    assert "the claim results cannot be written (Not a directory)" in worker.stderr
