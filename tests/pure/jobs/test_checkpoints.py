"""Which folder a job gets, and what of a job survives a backup."""

import json
import os
import subprocess
import sys

import pytest

from sublet.api import GpuTrainingJob
from sublet.api.names import RECORD_ANNOTATION
from sublet.cluster.pod import Pod
from sublet.jobs.builder.pods import Images, worker_pod
from sublet.jobs.lifecycle import backups
from sublet.jobs.lifecycle.checkpoint_folders import folder_of
from tests.objects import job, template


def model(name="train", status=None, annotations=None, sub_path=None, **spec):
    raw = job(name, checkpoint={"claimName": "runs", "subPath": sub_path}, **spec)
    raw["metadata"]["annotations"] = annotations or {}
    return GpuTrainingJob.model_validate(raw | {"status": status or {}})


def folder(code="digest", **facts):
    return folder_of(model(**facts), code).sub_path


def worker(each):
    each = each.replace(status=each.status.replace(checkpoint=folder_of(each, None)))
    return worker_pod(each, Images("", "1"), attempt=1, worker=0, node=None, restricted=False)


@pytest.mark.parametrize(
    "change",
    [
        {"name": "other"},
        {"args": ["--lr=0.000001"]},
        {"command": ["python", "other.py"]},
        {"env": [{"name": "LR", "value": "1"}]},
        {"template": template({"env": [{"name": "LR", "value": "1"}]})},
        {"template": template({"args": ["--lr=1"]})},
        {"code": "edited"},
    ],
)
def test_other_work_gets_another_folder(change):
    assert folder(**change) != folder()


@pytest.mark.parametrize(
    "change", [{"resources": {"limits": {"memory": "8Gi"}}}, {"workers": 4}, {"template": template()}, {"args": []}]
)
def test_the_same_work_with_other_means_resumes(change):
    assert folder(**change) == folder()


def test_the_default_folder_never_changes_between_releases():
    assert folder() == "train-6ae1e75230"


def test_a_job_that_has_run_at_the_root_stays_there():
    ran = model(status={"phase": "Queued", "attempt": 2})
    assert Pod.model_validate(worker(ran)).checkpoint_folder == ("runs", ".")
    assert folder(status={"phase": "Queued"}) == folder()
    assert folder_of(model(), None, [Pod.model_validate(worker(ran))]).sub_path == "."


def test_spellings_of_one_folder_are_one_folder():
    assert {folder(sub_path=each) for each in ("a/b", "./a//b/", "a/./b")} == {"a/b"}


@pytest.mark.parametrize("program", [sys.executable, "sh"])
def test_the_trainers_user_makes_the_folder_with_the_claims_mode(program, tmp_path):
    os.chmod(tmp_path, 0o770)
    (maker,) = worker(model(command=[program], sub_path="-it's/a $(b)"))["spec"]["initContainers"]
    command = [part.replace("/opt/sublet-claim", str(tmp_path)).replace("$$", "$") for part in maker["command"]]
    for _ in range(2):
        subprocess.run(command, check=True)
    assert (tmp_path / "-it's/a $(b)").stat().st_mode & 0o777 == 0o770
    assert "nvidia.com/gpu" not in str(maker["resources"])


def restored(original, **changes):
    return model(annotations={RECORD_ANNOTATION: backups.record_to_write(original)}, **changes)


def test_a_finished_job_comes_back_from_a_backup_as_it_ended():
    ended = model(status={"phase": "Succeeded", "reason": "Completed", "result": {"accuracy": 0.9, "note": None}})
    back = restored(ended)
    status = backups.restored_status(back)
    assert (status.phase, status.result) == ("Succeeded", {"accuracy": 0.9, "note": None})
    assert backups.record_to_write(back.replace(status=status)) is None


@pytest.mark.parametrize("change", [{"name": "copy"}, {"args": ["--lr=1"]}, {"resources": {"limits": {"cpu": 2}}}])
def test_an_edited_copy_of_a_finished_job_runs(change):
    assert backups.restored_status(restored(model(status={"phase": "Succeeded"}), **change)) is None


def test_a_job_at_the_root_comes_back_from_a_backup_to_the_root():
    at_root = model(status={"phase": "Running", "attempt": 1, "checkpoint": {"claimName": "runs", "subPath": "."}})
    status = backups.restored_status(restored(at_root))
    assert (status.phase, status.checkpoint.sub_path) == (None, ".")


@pytest.mark.parametrize("text", ["", "null", "[" * 9000, '{"job": 1}'])
def test_an_unreadable_record_is_ignored(text):
    assert backups.restored_status(model(annotations={RECORD_ANNOTATION: text})) is None


@pytest.mark.parametrize(
    "edit", [{"completionTime": "9999-12-31T23:59:59Z"}, {"completionTime": "2020-01-01T00:00:00"}, {"restarts": 2**40}]
)
def test_a_record_that_was_edited_into_an_impossible_status_is_ignored(edit):
    record = json.loads(backups.record_to_write(model(status={"phase": "Succeeded"})))
    record["status"] |= edit
    assert backups.restored_status(model(annotations={RECORD_ANNOTATION: json.dumps(record)})) is None
