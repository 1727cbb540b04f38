"""A job's output folder, and the tar stream of `sublet cp`."""

import io
import multiprocessing
import tarfile

import pytest

from sublet.launcher.keeping import archive, folder
from sublet.launcher.keeping.folder import Folder, Writer
from sublet.storage import helper


def names_in(root):
    return sorted(str(each.relative_to(root)) for each in archive.walk(root) if each.is_file())


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_lowest_worker_has_a_name_and_deleting_a_job_leaves_other_files(tmp_path, order):
    (tmp_path / "mine").write_text("")
    for worker in order:
        Folder(tmp_path).put(Writer("uid", 1, worker), "a/model", io.BytesIO(b"%d" % worker), 1)
    assert names_in(tmp_path) == ["a/model", "mine", "workers/1/a/model"]
    assert (tmp_path / "a/model").read_text() == "0"
    Folder(tmp_path).forget("uid", None)
    assert list(tmp_path.iterdir()) == [tmp_path / "mine"]


def keep_files(root, worker, together):
    for name in range(40):
        together.wait(60)
        Folder(root).put(Writer("uid", 1, worker), str(name), io.BytesIO(b"%d" % worker), 1)


def test_workers_that_mount_the_folder_and_keep_one_name_at_once_lose_nothing(tmp_path):
    processes = multiprocessing.get_context("spawn")
    together = processes.Barrier(4)
    workers = [processes.Process(target=keep_files, args=(tmp_path, worker, together)) for worker in range(4)]
    for each in workers:
        each.start()
    for each in workers:
        each.join()
    assert [each.exitcode for each in workers] == [0] * 4
    expected = {f"workers/{n}/{name}" if n else str(name): str(n) for n in range(4) for name in range(40)}
    assert {name: (tmp_path / name).read_text() for name in names_in(tmp_path)} == expected


def test_a_long_log_keeps_its_start_and_its_end_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "SEGMENT_BYTES", 1000)
    lines = [b"2030-01-01T00:00:00.000000Z line %04d\n" % number for number in range(1000)]
    for number, line in enumerate(lines):
        for _ in range(2):  # A worker repeats a write whose answer was lost.
            Folder(tmp_path).append_log(Writer("uid", 1, 0), number * len(line), line)
    helper._logs(tmp_path, tmp_path, io.BytesIO(), sink := io.BytesIO(), "uid", 1, None, None)
    start, end = (part.splitlines(keepends=True) for part in sink.getvalue().split(b"was not kept.\n"))
    assert start[:-1] == [b"0 " + line for line in lines[:26]]
    assert end == [b"0 " + line for line in lines[-78:]]


def test_a_copy_that_is_cut_short_leaves_the_old_file(tmp_path):
    (source := tmp_path / "source").write_bytes(bytes(100_000))
    (target := tmp_path / "target").write_text("old")
    archive.pack(source, stream := io.BytesIO())
    with pytest.raises(OSError, match="cut short"):
        archive.unpack(io.BytesIO(stream.getvalue()[:50_000]), target, "source", into=False, mode=archive.usual_mode)
    assert sorted(tmp_path.iterdir()) == [source, target]
    assert target.read_text() == "old"


@pytest.mark.parametrize(("link_name", "name"), [("link", "../escaped"), ("link", "link/escaped"), (".", "escaped")])
def test_a_copy_cannot_write_outside_its_target(tmp_path, link_name, name):
    root, link = tarfile.TarInfo("."), tarfile.TarInfo(link_name)
    root.type, link.type, link.linkname = tarfile.DIRTYPE, tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w") as tar:
        for member in {each.name: each for each in (root, link, tarfile.TarInfo(name))}.values():
            tar.addfile(member)
    with pytest.raises(OSError, match="leads out"):
        archive.unpack(io.BytesIO(stream.getvalue()), tmp_path / "target", "", into=False, mode=archive.usual_mode)
    assert not (tmp_path / "escaped").exists()
