"""What `copy` decides before it reaches any pod. tests/cluster/test_files.py has the copies themselves."""

from functools import partial
from types import SimpleNamespace

import pytest

from sublet.cli import files as commands
from sublet.client import BadInput, files


def test_a_copy_into_a_running_job_looks_it_up_once_and_waits_for_no_sync(tmp_path, monkeypatch):
    looked_up, job = [], SimpleNamespace(ended=False, _workers=list, _place=lambda _: pytest.fail("it synced"))
    client = SimpleNamespace(job=lambda name: looked_up.append(name) or job)
    monkeypatch.setattr(files, "_copy_into_workers", lambda workers, feed, *where: where)
    (source := tmp_path / "config.yaml").touch()
    assert files.copy(client, source, "job/train:settings/", None) == ("settings/", "config.yaml", True)
    assert looked_up == ["train"]
    with pytest.raises(BadInput, match="cannot contain"):
        files.copy(client, source, "job/train:../other", None)


def test_several_files_go_into_a_running_jobs_working_directory(tmp_path, monkeypatch):
    places, client = [], SimpleNamespace(job=lambda name: SimpleNamespace(ended=False, _workers=list))
    client.copy = partial(files.copy, client)
    monkeypatch.setattr(commands, "connect", lambda *_: client)
    monkeypatch.setattr(files, "_copy_into_workers", lambda workers, feed, *where: places.append(where))
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / name).touch()
    commands.cp(["a", "b", "job/train:"])
    commands.cp(["a", "b", "job/train:new"])
    assert places == [("", "a", True), ("", "b", True), ("new/", "a", True), ("new/", "b", True)]
    with pytest.raises(BadInput, match="is empty"):
        commands.cp(["a", "b", ""])
