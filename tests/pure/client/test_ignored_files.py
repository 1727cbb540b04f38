"""Tests of which files `sublet run` leaves out, compared with what real git ignores."""

import io
import os
import random
import subprocess
import tarfile

import pytest

from sublet.client import BadInput
from sublet.client._submit.code_archive import pack
from sublet.client._submit.gitignore import MAX_BYTES, MAX_WILDCARD_PATTERNS

NAMES = ["a", "b", "ab", "A", "a.b", "a b", "b ", "é", "[a]", "!a", "#a", "a-b", "]", "*", "a\\b", "1"]
PIECES = [*NAMES, *["*", "?", "/", "/", "a", "b"] * 3, "/**/", "\\", "\\ ", " ", "\t", "\\*", "\\!", "\\#", "\\[a]"]
PIECES += ["[", "[ab]", "[!a]", "[^a]", "[a-Z]", "[]a]", "[a-]", "[--b]", "[a/b]", "[é]", "[\\]]", "[a-b-1]", "[!]"]
PIECES += ["[[:alpha:]]", "[[:upper:][:digit:]]", "[[:punct:]]", "[[:nope:]]", "[[:a]"]


def git(folder, *words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", "-C", folder, *identity, *words], check=True, capture_output=True, text=True).stdout


def shipped(source, **options):
    return pack(source, **{"entry": None, "requirements": None, "needs_entry": False} | options)


def kept_by_git(folder):
    names = git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]
    return sorted(name for name in names if not os.path.basename(name).startswith("."))


def contents(shipment):
    with tarfile.open(fileobj=io.BytesIO(shipment.archive)) as archive:
        return {each.name: archive.extractfile(each).read().decode() for each in archive if each.isfile()}


def random_rules(draw):
    def pattern():
        body = "".join(draw.choices(PIECES, k=draw.choice([1, 1, 2, 2, 3, 4])))
        # Git's versions disagree about a ** that is not a whole name.
        body = body if "**" not in body.replace("/**/", "") else "*"
        start, end = draw.choice(["", "", "", "/", "**/"]), draw.choice(["", "", "", "/", "/**", " ", "\r"])
        return draw.choice(["", "", "!"]) + start + body + end

    return draw.choice(["", "\ufeff"]) + "\n".join(pattern() for _ in range(draw.randrange(6)))


@pytest.mark.parametrize("seed", range(3))
def test_random_rules_leave_out_just_what_git_ignores(write, home, seed):
    draw = random.Random(seed)
    folders = ["", "a/", "a/b/", "a/b/a/", "b/", "a b/", "b/é/"]
    paths = [folder + name for folder in folders for name in NAMES if f"{folder}{name}/" not in folders]
    top = write(**dict.fromkeys(paths, ""))
    git(top, "init", "--quiet")
    git(top, "--literal-pathspecs", "add", "--", *draw.sample(paths, 5))
    (top / "b/link").symlink_to("../a")
    (home / ".config/git").mkdir(parents=True)
    files = [top / each / ".gitignore" for each in folders[:3]] + [
        top / ".git/info/exclude",
        home / ".config/git/ignore",
    ]
    for _ in range(25):
        rules = [random_rules(draw) for _ in files]
        for file, text in zip(files, rules, strict=True):
            file.write_bytes(text.encode())
        source = top / draw.choice(folders[:3])
        assert list(shipped(source).files) == kept_by_git(source), rules


@pytest.mark.parametrize("installed", [True, False], ids=["with git", "without git"])
@pytest.mark.parametrize("place", ["repository", "linked work tree", "no repository"])
def test_every_source_of_rules_counts(write, home, monkeypatch, place, installed):
    top = write(**{"main/.gitignore": "parent\n"}) / "main"
    (home / ".gitconfig").write_text('[user]\nname = a\n[Include]\n\tpath = "more settings" ; comment\n')
    (home / "more settings").write_text("[core] excludesFile = ~/ignored\n")
    (home / "ignored").write_text("personal\n")
    private = ["parent", "personal", "deep/nested"]
    if place != "no repository":
        git(top, "init", "--quiet")
        git(top, "config", "core.ignoreCase", "true")
        write(**{"main/.git/info/exclude": "local\n", ".gitignore": "train.py\n"})
        private += ["local", "PARENT"]
    if place == "linked work tree":
        git(top, "add", ".")
        git(top, "commit", "--message=First")
        git(top, "worktree", "add", top := top.with_name("linked"))
    write(**{f"{top.name}/code/{name}": "nested" for name in [*private, "train.py", "deep/.gitignore"]})
    if not installed:
        monkeypatch.setenv("PATH", str(home))
    assert shipped(top / "code").files == ("train.py",)


def test_without_git_an_include_for_this_repository_is_followed(write, home, monkeypatch):
    top = write(**{"work/a": "", "work/b": ""}) / "work"
    git(top, "init", "--quiet")
    (home / ".gitconfig").write_text('[includeIf "gitdir:work/"]\npath = a\n[includeIf "gitdir:play/"]\npath = b\n')
    for name in "ab":
        (home / name).write_text(f"[core]\nexcludesfile = ~/{name}.ignore\n")
        (home / f"{name}.ignore").write_text(name)
    expected = kept_by_git(top)
    monkeypatch.setenv("PATH", str(home))
    assert list(shipped(top).files) == expected == ["b"]


def test_a_repository_inside_the_folder_has_rules_of_its_own(write):
    top = write(**{".gitignore": "*.json\n", "lib/tracked.json": "", "lib/local": "", "lib/a.py": ""})
    for folder in (top, top / "lib"):
        git(folder, "init", "--quiet")
    git(top / "lib", "add", "tracked.json")
    write(**{"lib/.git/info/exclude": "local"})
    assert shipped(top).files == ("lib/a.py", "lib/tracked.json")


@pytest.mark.parametrize(
    ("lines", "brought"),
    [
        ("!.env\n!key.pem", {".env", "key.pem"}),
        ("!/data/labels.json\n!./.conf/a", {"data/labels.json", ".conf/a"}),
        ("!conf/key.pem \t\r", {"conf/key.pem"}),
        ("!odd\\[1].pem", {"odd[1].pem"}),
        ("!*.pem\n!.*\n!*\n!**\n!ke?.pem\n![k]ey.pem\n!data/*", set()),
        ("!data\n!data/\n!.conf\n!.conf/\n!labels.json\n!conf/../key.pem", set()),
        ("!key.pem\nkey.*", set()),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_only_naming_that_very_file_brings_it_back(write, lines, brought, encoding):
    private = [".env", "conf/.env", ".conf/a", "key.pem", "conf/key.pem", "odd[1].pem", "data/labels.json", "data/b"]
    top = write(**dict.fromkeys(private, ""), **{".gitignore": "*.pem\ndata/\n!.env\n"})
    write(**{".subletignore": lines.encode(encoding)})
    assert set(shipped(top).files) == brought


def test_a_subletignore_can_list_what_to_keep_and_also_counts_from_above(write):
    top = write(**dict.fromkeys(["code/a.py", "code/b.txt", "code/secret.py"], ""))
    write(**{".gitignore": "secret.py", ".subletignore": "*\n!*/\n!*.py"})
    assert shipped(top / "code").files == ("a.py",)


@pytest.mark.parametrize("how", ["script", "entry", "default entry", "requirements"])
def test_an_ignored_file_that_is_asked_for_is_refused_with_a_cure_that_works(write, how):
    top = write(**{".gitignore": "scratch/\n", "scratch/train.py": "", "scratch/key": "", "run.py": ""})
    source, options = {
        "script": (top / "scratch/train.py", {}),
        "entry": (top, {"entry": "scratch/train.py"}),
        "default entry": (top / "scratch", {"needs_entry": True}),
        "requirements": (top / "run.py", {"requirements": top / "scratch/train.py"}),
    }[how]
    with pytest.raises(BadInput, match=r"train.py is ignored by line 1 of .*\.gitignore") as refusal:
        shipped(source, **options)
    line, file = str(refusal.value).partition("add the line ")[2].split(" to ")
    write(**{file: line})
    assert {os.path.basename(name) for name in shipped(source, **options).files} - {"run.py"} == {"train.py"}


@pytest.mark.parametrize("source", ["repo/code", "repo/code/train.py"])
def test_no_link_carries_an_ignored_hidden_or_outside_file(write, source):
    private = ["outside.py", "away/__init__.py", "repo/ignored.py", "repo/.hidden/a.py", "repo/lib/ignored.py"]
    top = write(**dict.fromkeys(private, "private"), **{"repo/.gitignore": "ignored.py", "repo/common.py": "shared"})
    write(**{"repo/code/train.py": "import a, b, c, d, e, lib, net", "repo/code/net/__init__.py": ""})
    write(**{"repo/lib/__init__.py": "shared"})
    git(top / "repo", "init", "--quiet")
    links = {"a.py": private[0], "b": "away", "c.py": private[2], "d.py": private[3], "net/key": private[0]}
    for name, target in (links | {"e.py": "repo/common.py", "lib": "repo/lib", "net/loop": "repo/code/net"}).items():
        (top / "repo/code" / name).symlink_to(top / target)
    shipment = shipped(top / source)
    assert "private" not in contents(shipment).values()
    assert "are not shipped: a.py" in shipment.warnings[-1]
    if source.endswith(".py"):
        assert contents(shipment)["e.py"] == contents(shipment)["lib/__init__.py"] == "shared"
        write(**{"repo/code/.subletignore": "!a.py"})
        assert contents(shipped(top / source))["a.py"] == "private"
        with pytest.raises(BadInput, match=r"ignored\.py is ignored"):
            shipped(top / "repo/code/c.py")


def test_following_the_size_errors_advice_ships_no_secret(write):
    top = write(**{".gitignore": "token", "token": "", "train.py": "", "data/a": bytes(100 * 2**20 + 1)})
    with pytest.raises(BadInput, match=rf"largest parts are data/ .* in {top}/\.subletignore"):
        shipped(top)
    assert shipped(write(**{".subletignore": "data/"})).files == ("train.py",)


@pytest.mark.parametrize(
    "rules",
    ["*a" * 100 + "b", "**/a/" * 100 + "b", "[" * 200_000, "[[:" * 60_000, "\\" * 200_001, "x\n" * 50_000],
    ids=len,
)
def test_no_pattern_stalls_it(write, rules):
    name = "a/" * 60 + "a" * 200
    os.mkfifo(write(**{name: "", ".gitignore": rules, "b/.keep": ""}) / "b/pipe")
    assert shipped(write()).files == (name,)


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({".gitignore": bytes(MAX_BYTES + 1)}, "larger than the limit of 4 MiB"),
        ({".subletignore": "*.a\n" * (MAX_WILDCARD_PATTERNS + 1)}, "line 10001 of .* at most 10,000 patterns"),
        ({"a/" * 101 + "b": ""}, "nested more than 100 deep"),
    ],
    ids=["size", "patterns", "depth"],
)
def test_what_is_past_a_limit_is_refused(write, files, says):
    with pytest.raises(BadInput, match=says):
        shipped(write(**files))
