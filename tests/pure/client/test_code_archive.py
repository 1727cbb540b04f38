import io
import os
import tarfile

import pytest

from sublet.client import BadInput
from sublet.client._submit.code_archive import command_for, pack


def packed(source, entry=None, requirements=None):
    return pack(source, entry=entry, requirements=requirements)


def test_a_script_takes_the_modules_that_it_imports_and_nothing_else(write):
    folder = write(
        **{
            "train.py": "import os, model\nfrom lib.data import load",
            "model.py": "import layers, train",
            "layers.py": "this is not Python",
            "lib/data.py": "",
            "other.py": "",
            "data.csv": "",
        }
    )
    shipment = packed(folder / "train.py")
    assert (shipment.entry, shipment.files) == ("train.py", ("layers.py", "lib/data.py", "model.py", "train.py"))


def test_a_folder_leaves_out_what_is_hidden_generated_or_ignored(write):
    kept = ["conf/ü ber.yaml", "keep.log", "main.py"]
    left = [".env", ".git/config", "conf/.netrc", "__pycache__/a.pyc", "env/pyvenv.cfg", "env/x.py", "runs/a", "b.log"]
    folder = write(**dict.fromkeys(kept + left, "x"), **{".gitignore": "\ufeffruns/\r\n*.log\r\n!keep.log\r\n"})
    assert list(packed(folder).files) == kept
    write(**{".subletignore": "conf\n"})
    assert packed(folder).files == ("keep.log", "main.py")


def test_the_archive_keeps_bytes_and_modes_and_follows_no_link(write, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "key").write_text("private")
    folder = write(**{"go": "#!/bin/sh\n", "weights.bin": bytes(range(256))})
    (folder / "go").chmod(0o700)
    (folder / "link").symlink_to(outside)
    (folder / "data").symlink_to(outside.parent)
    with tarfile.open(fileobj=io.BytesIO(packed(folder, "./go").archive)) as archive:
        assert archive.getnames() == ["data", "go", "link", "weights.bin"]
        assert archive.extractfile("weights.bin").read() == bytes(range(256))
        assert (archive.getmember("go").mode, archive.getmember("link").linkname) == (0o755, str(outside))


def test_too_large_a_folder_is_refused_with_its_largest_part_and_the_cure(write):
    with pytest.raises(
        BadInput, match=r"too large to ship.*largest parts are data/ \(.* MB\).*\.subletignore.*--mount"
    ):
        packed(write(**{"train.py": "", "data/set.bin": bytes(100 * 2**20 + 1)}))


def test_requirements_travel_from_inside_or_outside_the_folder(write):
    folder = write(**{"code/train.py": "", "code/needs/a.txt": "", "b.txt": ""})
    assert packed(folder / "code", requirements=folder / "code/needs/a.txt").requirements == "needs/a.txt"
    shipment = packed(folder / "code/train.py", requirements=folder / "b.txt")
    assert set(shipment.files) == {"train.py", shipment.requirements}


@pytest.mark.parametrize(
    ("source", "entry", "says"),
    [
        ("absent.py", None, "no such script or folder"),
        (".", None, r"name the script with --entry \(fit.py\)"),
        (".", "../fit.py", "is not in"),
        (".", ".hidden.py", "is hidden.*add the line !.hidden.py to"),
        ("fit.py", "fit.py", "only a folder has one"),
        ("a.ipynb", None, "nbconvert"),
    ],
)
def test_a_wrong_source_says_what_is_wrong(write, source, entry, says):
    with pytest.raises(BadInput, match=says):
        packed(write(**{"fit.py": "", ".hidden.py": "", "a.ipynb": ""}) / source, entry)


def test_an_entry_is_never_taken_for_a_flag():
    assert [command_for(name) for name in ("-c.py", "a.sh", "go")] == [
        ["python3", "./-c.py"],
        ["bash", "a.sh"],
        ["./go"],
    ]


def test_a_package_ships_with_its_data_and_a_folder_that_only_shares_a_name_does_not(write):
    shipped = ["net/__init__.py", "net/conf/defaults.json", "space/part.py", "space/words.txt", "train.py", "util.py"]
    folder = write(**dict.fromkeys([*shipped, "net/.env", "net/key.pem", "datasets/rows.csv", "local.py"], ""))
    write(**{"train.py": "import net, datasets, local\nfrom space import part", "space/part.py": "import util"})
    write(**{".gitignore": "*.pem\nlocal.py\n"})
    shipment = packed(folder / "train.py")
    assert list(shipment.files) == shipped
    assert shipment.warnings == (
        f"the module local is imported but not shipped, because it is ignored by line 2 of {folder}/.gitignore",
        "the package net ships without 2 of its files, as ignored or hidden",
    )


@pytest.mark.parametrize(
    "rest", ["this is newer syntax", "x = " + "-" * 100_000 + "1", "x = 1" + "+1" * 100_000, "\0"], ids=len
)
def test_imports_are_found_in_a_script_that_this_python_cannot_parse(write, rest):
    folder = write(**{"train.py": f"import a as b\nfrom c import (\n d)\n{rest}", "a.py": "", "c.py": ""})
    assert packed(folder / "train.py").files == ("a.py", "c.py", "train.py")


def test_the_same_files_give_the_same_bytes(write, monkeypatch):
    names = ["train.py", "b/ü.txt", "a" * 150]
    folder = write(**{f"one/{name}": name for name in names}, **{f"two/{name}": name for name in reversed(names)})
    first = packed(folder / "one").archive
    os.utime(folder / "two/train.py", (5, 5))
    (folder / "two/train.py").chmod(0o600)
    monkeypatch.setattr("time.time", lambda: 2e9)
    assert packed(folder / "two").archive == first
    write(**{"two/train.py": "edited"})
    assert packed(folder / "two").archive != first
