"""Decides which of the files in a user's folder may leave their machine."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sublet.client._submit import git
from sublet.client._submit.gitignore import IgnoreFile, encoded, key_of
from sublet.client.errors import BadInput

OWN_FILE = ".subletignore"
MAX_DEPTH = 100
_CACHES = ("__pycache__", "node_modules")
# These are left out of nearly every project and no job reads them, so they do not count as skipped files.
_NOT_REPORTED = (*_CACHES, OWN_FILE, ".git", ".gitignore", ".gitattributes", ".gitkeep", ".DS_Store")


@dataclass(frozen=True)
class _Rules:
    """The ignore rules that apply to one path and everything under it. Later files take precedence."""

    of_git: tuple[IgnoreFile, ...] = ()
    own: tuple[IgnoreFile, ...] = ()
    ignore_case: bool = False
    ignored_by_git: str | None = None
    """Why git ignores the path. This does not apply to a file that git tracks."""
    excluded: str | None = None
    """Why the path is left out, even if git tracks it."""


class Project:
    """The ignore rules for the files under `root`, including rules from the folders above it. Raises OSError."""

    def __init__(self, root: Path) -> None:
        self.root = root = Path(os.path.realpath(root))
        line = [root, *root.parents]
        self.repository = next((folder for folder in line if git.git_folder(folder)), None)
        # Outside a repository nothing marks the top of a project, so the ignore files of all parent folders apply.
        with_rules = (f for f in reversed(line) if os.path.isfile(f / ".gitignore") or os.path.isfile(f / OWN_FILE))
        self._top = self.repository or next(with_rules, root)
        self._tracked: set[bytes] = set()
        self._named: set[bytes] = set()
        self._exceptions: dict[bytes, set[str]] = defaultdict(set)
        """For each folder, the names in it that are tracked or named, or that lead to such a file."""
        self._folders = {self._top: self._with_files_of(self._top, _Rules())}
        self.left_out: set[Path] = set()
        """The files and whole folders that `walk` has skipped."""

    def names(self, path: Path) -> bool:
        """Returns whether a .subletignore includes this exact file with a `!` line."""
        rules, key = self._in_folder(path.parent), key_of(path)
        return key in self._named and not _ignoring(rules.own, key, is_folder=False)

    def exclusion_reason(self, path: Path, *, is_folder: bool = False) -> str | None:
        """Returns why a file or folder cannot be shipped, as a phrase that follows its name, or None if it can be."""
        rules = self._in_folder(path) if is_folder else self._judge(path, self._in_folder(path.parent), False)
        if not is_folder and self.names(path):
            return None
        return rules.excluded or (None if key_of(path) in self._tracked else rules.ignored_by_git)

    def walk(self, start: Path) -> Iterator[Path]:
        """Yields the files and links under a folder that can be shipped. Links are not followed."""
        folders = [start]
        while folders:
            folder = folders.pop()
            if len(folder.parts) - len(self.root.parts) > MAX_DEPTH:
                raise BadInput(f"{start} has folders that are nested more than {MAX_DEPTH} deep")
            rules = self._in_folder(folder)
            # A folder that is left out may be huge or unreadable, so it is not listed.
            if closed := bool(rules.excluded or rules.ignored_by_git):
                self._leave_out(folder)
            for name in sorted(self._exceptions.get(key_of(folder), ()) if closed else os.listdir(folder)):
                path = folder / name
                is_link = os.path.islink(path)
                if not is_link and os.path.isdir(path):
                    folders.append(path)
                elif not (is_link or os.path.isfile(path)):
                    if not (closed or os.access(folder, os.X_OK)):
                        path.lstat()  # The folder cannot be entered. This raises the OSError that says why.
                elif not self.exclusion_reason(path):
                    yield path
                elif not closed:
                    self._leave_out(path)

    def _leave_out(self, path: Path) -> None:
        if path.name not in _NOT_REPORTED and path.suffix != ".pyc":
            self.left_out.add(path)

    def _in_folder(self, folder: Path) -> _Rules:
        unknown = []
        while folder not in self._folders:
            unknown.append(folder)
            folder = folder.parent
        rules = self._folders[folder]
        for folder in reversed(unknown):
            rules = self._folders[folder] = self._with_files_of(folder, self._judge(folder, rules, True))
        return rules

    def _judge(self, path: Path, outer: _Rules, is_folder: bool) -> _Rules:
        key = key_of(path)
        by_git = outer.ignored_by_git or _ignoring(outer.of_git, key, is_folder)
        if is_folder and key in self._tracked:  # A folder that is itself tracked is a submodule.
            by_git = None
        excluded = outer.excluded or self._by_default(path, is_folder) or _ignoring(outer.own, key, is_folder)
        return replace(outer, ignored_by_git=by_git, excluded=excluded)

    def _by_default(self, path: Path, is_folder: bool) -> str | None:
        if len(path.parts) <= len(self.root.parts):
            return None
        if path.name.startswith("."):  # Hidden files are where credentials usually are.
            return "is in a hidden folder" if is_folder else "is hidden"
        if path.name in _CACHES if is_folder else path.suffix == ".pyc":
            return "is in a cache"
        return "is in a virtual environment" if is_folder and os.path.exists(path / "pyvenv.cfg") else None

    def _with_files_of(self, folder: Path, rules: _Rules) -> _Rules:
        """Returns `rules` with the rules of the folder's own ignore files added."""
        inside = len(folder.parts) > len(self.root.parts)
        if inside and (rules.excluded or rules.ignored_by_git) and key_of(folder) not in self._exceptions:
            return rules
        files = [folder / ".gitignore"]
        if (is_repository := git.git_folder(folder) is not None) or folder == self._top:
            settings = git.settings(folder)
            files, rules = [*settings.exclude_files, *files], replace(rules, ignore_case=settings.ignore_case)
        if is_repository:
            under = folder if inside else self.root
            self._make_exceptions(
                self._tracked, (f"{under.as_posix().rstrip('/')}/{name}" for name in git.tracked(under))
            )
        of_git = [IgnoreFile(file, folder, ignore_case=rules.ignore_case) for file in files if os.path.isfile(file)]
        own = []
        if os.path.isfile(folder / OWN_FILE):
            own = [IgnoreFile(folder / OWN_FILE, folder, ignore_case=rules.ignore_case, forgiving=True)]
            self._make_exceptions(self._named, map(Path.as_posix, own[0].named))
        return replace(rules, of_git=(*rules.of_git, *of_git), own=(*rules.own, *own))

    def _make_exceptions(self, kind: set[bytes], paths: Iterable[str]) -> None:
        for path in filter(os.path.lexists, paths):
            kind.add(encoded(path))
            while path:
                path, _, name = path.rpartition("/")
                if name in (known := self._exceptions[encoded(path)]):
                    break
                known.add(name)


def _ignoring(files: tuple[IgnoreFile, ...], path: bytes, is_folder: bool) -> str | None:
    for file in reversed(files):
        if rule := file.last_match(path, is_folder=is_folder):
            return None if rule.negated else f"is ignored by {rule}"
    return None
