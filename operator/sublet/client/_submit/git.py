"""Reads which files git tracks, and the git settings that affect which files are ignored."""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sublet.client._submit.gitignore import Glob, decoded, encoded, key_of
from sublet.client.errors import BadInput
from sublet.files import MIB, read_file

_TIMEOUT_SECONDS = 30
_MAX_CONFIG_BYTES = 4 * MIB
_MAX_CONFIG_FILES = 100
# Git sets these variables for hooks. They would point git at a different repository from the one that holds the files.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_CONFIG")
_CONFIG_LINE = re.compile(
    r'\s*+(?:\[(?P<section>[\w.-]++)\s*+(?:"(?P<condition>[^"]*+)")?\]\s*+)?'
    r'(?:(?P<key>[\w-]++)\s*+(?:=\s*+(?P<value>(?:"(?:\\.|[^"\\])*"|\\.|[^"\\#;])*))?)?'
)


@dataclass(frozen=True)
class Settings:
    exclude_files: list[Path]
    """The user's and the repository's exclude files, in rising order of precedence. They need not exist."""
    ignore_case: bool


def git_folder(folder: Path) -> Path | None:
    """Returns the repository's git directory, or None if `folder` is not the top of a work tree."""
    if os.path.isfile(marker := folder / ".git"):  # This is a submodule or a linked work tree.
        return folder / _text(marker).removeprefix("gitdir:").strip()
    return marker if os.path.exists(marker / "HEAD") or os.path.isdir(marker / "info") else None


def settings(top: Path) -> Settings:
    """Returns the settings for `top`, which need not be a repository.

    If git is not installed, its configuration files are read directly.
    """
    own = git_folder(top)
    common = own and own / _text(own / "commondir").strip()
    user = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git")
    if (listing := _run_git(top, "config", "--list", "-z")) is not None:
        values = {key: value if has else "true" for key, has, value in (each.partition("\n") for each in listing)}
    else:
        files = _config_files(user) + ([common / "config", own / "config.worktree"] if own and common else [])
        values = dict(each for file in files for each in _read_config(file, own, []))
    personal = top / os.path.expanduser(values.get("core.excludesfile", str(user / "ignore")))
    return Settings(
        [personal, *([common / "info" / "exclude"] if common else [])],
        values.get("core.ignorecase", "").lower() in ("true", "yes", "on", "1"),
    )


def tracked(folder: Path) -> list[str]:
    """Returns the paths under a folder that are in git's index, which git never ignores.

    Without git, the list is empty.
    """
    return _run_git(folder, "ls-files", "-z") or []


def _run_git(folder: Path, *words: str) -> list[str] | None:
    """Returns git's NUL-separated output, or None if git is not installed or fails in this folder."""
    try:
        answer = subprocess.run(
            ["git", "-C", folder, "-c", "core.fsmonitor=", *words],
            env={name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    except subprocess.TimeoutExpired:
        raise BadInput(f"`git {words[0]}` did not answer within {_TIMEOUT_SECONDS} s in {folder}") from None
    return decoded(answer.stdout).split("\0")[:-1]


def _text(file: Path) -> str:
    return decoded(read_file(file, _MAX_CONFIG_BYTES)) if os.path.isfile(file) else ""


def _config_files(user: Path) -> list[Path]:
    """Returns the system's and the user's configuration files, in rising order of precedence."""
    system = [] if os.environ.get("GIT_CONFIG_NOSYSTEM") else [os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")]
    chosen = os.environ.get("GIT_CONFIG_GLOBAL")
    personal = [chosen] if chosen else [str(user / "config"), os.path.expanduser("~/.gitconfig")]
    return [Path(name) for name in system + personal]


def _read_config(file: Path, repository: Path | None, seen: list[Path]) -> Iterator[tuple[str, str]]:
    seen.append(file)
    if len(seen) > _MAX_CONFIG_FILES:
        raise BadInput(f"{seen[0]} includes itself, or more than {_MAX_CONFIG_FILES} files")
    section, condition = "", None
    for line in re.sub(r"\\\r?\n", "", _text(file)).splitlines():
        found = _CONFIG_LINE.match(line)
        assert found  # Every part of the pattern is optional.
        if found["section"]:
            section, condition = found["section"].lower(), found["condition"]
        key = f"{section}.{found['key']}".lower()
        value = "true" if found["value"] is None else re.sub(r'"|\\(.)', r"\1", found["value"].rstrip())
        if key == "include.path" or (key == "includeif.path" and _condition_holds(condition or "", file, repository)):
            yield from _read_config(file.parent / os.path.expanduser(value), repository, seen)
        elif condition is None:
            yield key, value


def _condition_holds(condition: str, file: Path, repository: Path | None) -> bool:
    """Evaluates the condition of an `includeIf` section. Only `gitdir` conditions are supported."""
    kind, _, pattern = condition.partition(":")
    if kind not in ("gitdir", "gitdir/i") or repository is None:
        return False
    pattern = f"{file.parent}{pattern[1:]}" if pattern.startswith("./") else os.path.expanduser(pattern)
    pattern = ("" if os.path.isabs(pattern) else "**/") + pattern + ("**" if pattern.endswith("/") else "")
    return Glob(encoded(pattern), ignore_case=kind == "gitdir/i").matches(key_of(Path(os.path.realpath(repository))))
