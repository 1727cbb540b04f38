"""Packs a script or a folder into an archive."""

import gzip
import io
import os
import stat
import tarfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sublet.client._submit.gitignore import escaped
from sublet.client._submit.imports import imported_by
from sublet.client._submit.project import OWN_FILE, Project
from sublet.client.errors import BadInput
from sublet.files import read_file
from sublet.text import some

MAX_BYTES = 100 * 2**20
_MAX_FILES = 20_000
_ENTRIES = ("train.py", "main.py", "__main__.py")
_OUTSIDE_REQUIREMENTS = ".sublet-requirements.txt"
_FILE_TIME = 946_684_800  # The year 2000. pip cannot build a wheel from files that are older than 1980.


@dataclass(frozen=True)
class Shipment:
    """The code that is sent to the cluster with a job."""

    archive: bytes
    """The same files always give the same bytes, because a job's checkpoint folder is named after them."""
    files: tuple[str, ...]
    entry: str | None
    requirements: str | None
    left_out: int
    """The number of ignored or hidden files and folders that were skipped."""
    warnings: tuple[str, ...]
    """Warnings about files that the job may need, but that were not shipped."""


def pack(source: Path, *, entry: str | None, requirements: Path | None, needs_entry: bool = True) -> Shipment:
    """Packs a folder with everything in it, or a script with the neighbouring modules and packages that it imports.

    Ignored and hidden files are left out in both cases.
    """
    try:
        if source.is_dir():
            contents = _Contents(source, Project(source))
            contents.add_folder()
            entry = _entry(source, contents, entry) if entry or needs_entry else None
        elif not source.is_file():
            raise BadInput(f"{source}: there is no such script or folder")
        elif entry:
            raise BadInput(f"entry: only a folder has one, and {source} is a file")
        elif source.suffix == ".ipynb":
            raise BadInput(f"{source} is a notebook; make it a script with `jupyter nbconvert --to script`")
        else:
            contents, entry = _script_with_its_imports(source)
        listed = contents.add_requirements(requirements) if requirements else None
        archive, files = contents.archive(), tuple(sorted(contents.files))
        return Shipment(archive, files, entry, listed, len(contents.project.left_out), contents.warnings())
    except OSError as error:
        raise BadInput(f"cannot read {error.filename or source}: {error.strerror}") from None


def _script_with_its_imports(script: Path) -> tuple["_Contents", str]:
    """A script below the current folder that imports from there ships with its path from there."""
    folder, here = script.resolve().parent, Path.cwd().resolve()
    contents = _Contents(script, Project(folder))
    contents.add_script(script.name)
    if folder != here and folder.is_relative_to(here):
        wider, prefix = _Contents(script, Project(here)), f"{folder.relative_to(here).as_posix()}/"
        if wider.offers_any(contents.unresolved):
            wider.add_script(prefix + script.name)
            return wider, prefix + script.name
    return contents, script.name


def check_module(module: str, shipment: Shipment) -> None:
    """Refuses a module that is missing from a package of the project. Any other may be installed in the image."""
    base = module.replace(".", "/")
    for prefix in ("", "src/"):
        if {f"{prefix}{base}.py", f"{prefix}{base}/__main__.py"} & set(shipment.files):
            return
    if any(name.removeprefix("src/").startswith(f"{module.partition('.')[0]}/") for name in shipment.files):
        raise BadInput(f"module: the code that is shipped has no {base}.py or {base}/__main__.py")


def command_for(entry: str) -> list[str]:
    path = f"./{entry}" if entry.startswith("-") else entry
    interpreter = {".py": "python3", ".sh": "bash"}.get(PurePosixPath(entry).suffix)
    return [interpreter, path] if interpreter else [f"./{entry}"]


class _Contents:
    """Collects the files of one shipment, and enforces the limits on its size."""

    def __init__(self, source: Path, project: Project) -> None:
        self._source, self.project, self._root = source, project, project.root
        self.files: dict[str, Path] = {}
        """The local files, by their paths in the archive. A symbolic link is shipped as a link."""
        self._sizes: Counter[str] = Counter()
        self._bytes = 0
        self._warnings: list[str] = []
        self.unresolved: set[tuple[str, ...]] = set()
        """The imports that are not beside the script."""
        self._repository_project: Project | None = None

    def add_folder(self) -> None:
        for path in self.project.walk(self._root):
            self._add(self._name(path), path)

    def offers_any(self, imports: set[tuple[str, ...]]) -> bool:
        return any(self._has(prefix + top, inner) for top, *inner in imports for prefix in ("", "src/"))

    def _has(self, name: str, inner: list[str]) -> bool:
        return os.path.isfile(self._root / f"{name}.py") or self._is_package(name, inner)

    def add_script(self, script: str) -> None:
        """Looks for imports where the worker's Python does: beside the script, then at the root and in src/."""
        self._add(script, self._permitted(self._source, ""))
        beside = "".join(script.rpartition("/")[:2])
        unread, read, looked_for = [script], set[str](), set[tuple[str, bool]]()
        while unread:
            read.add(name := unread.pop())
            if name.endswith(".py") and not (path := self.files[name]).is_symlink():
                for top, *inner in imported_by(read_file(path, MAX_BYTES)):
                    places = (prefix + top for prefix in (beside, "", "src/"))
                    if not (place := next((each for each in places if self._has(each, inner)), None)):
                        self.unresolved.add((top, *inner))
                    place = place or beside + top
                    if (wanted := (place, self._is_package(place, inner))) not in looked_for:
                        looked_for.add(wanted)
                        self._add_module(*wanted)
            unread = unread or sorted(self.files.keys() - read)

    def add_requirements(self, requirements: Path) -> str:
        if not requirements.is_file():
            raise BadInput(f"requirements: there is no file {requirements}")
        real = self._permitted(requirements, "requirements: ")
        name = self._name(real) if real.is_relative_to(self._root) else _OUTSIDE_REQUIREMENTS
        self._add(name, real)
        return name

    def _is_package(self, name: str, inner: list[str]) -> bool:
        """Returns whether an import refers to the local folder `name`.

        A folder such as datasets/ or wandb/ often has the same name as an installed package that the script means.
        """
        folder = self._root / name
        if os.path.isfile(folder / "__init__.py"):
            return True
        return bool(inner) and (os.path.isfile(folder / f"{inner[0]}.py") or os.path.isdir(folder / inner[0]))

    def _add_module(self, name: str, is_package: bool) -> None:
        if os.path.isfile(file := self._root / f"{name}.py"):
            if reason := self.project.exclusion_reason(file):
                self._warnings.append(f"the module {name} is imported but not shipped, because it {reason}")
            else:
                self._add_target(f"{name}.py", file, self.project)
        if not os.path.isdir(folder := self._root / name):
            return
        project, real = self.project, Path(os.path.realpath(folder))
        if real != folder:
            if project.exclusion_reason(folder) or not (around := self._project_around(real)):
                if is_package:
                    self._warnings.append(f"the package {name} is not shipped: it is an ignored link, or leads outside")
                return
            project = around
        before = len(project.left_out)
        for path in project.walk(real):
            if is_package or path.suffix == ".py":
                self._add_target(f"{name}/{path.relative_to(real).as_posix()}", path, project)
        if is_package and (reason := project.exclusion_reason(real, is_folder=True)):
            self._warnings.append(
                f"the package {name} {reason}, so it ships only with files that git tracks or {OWN_FILE} names"
            )
        elif is_package and (missing := len(project.left_out) - before):
            self._warnings.append(f"the package {name} ships without {missing} of its files, as ignored or hidden")

    def _add_target(self, name: str, path: Path, project: Project) -> None:
        """Adds a file.

        A script ships without the rest of its project, so a link to a file there is replaced by that file.
        """
        if path.is_symlink() and os.path.isfile(real := Path(os.path.realpath(path))):
            around = self._project_around(real)
            if project.names(path) or (around and not around.exclusion_reason(real)):
                path = real
        self._add(name, path)

    def _project_around(self, real: Path) -> Project | None:
        """Returns the ignore rules for a link's target, or None if it is outside both the folder and its repository."""
        repository = self.project.repository
        if real.is_relative_to(self._root):
            return self.project
        if repository is None or not real.is_relative_to(repository):
            return None
        self._repository_project = self._repository_project or Project(repository)
        return self._repository_project

    def _permitted(self, given: Path, field: str) -> Path:
        """Returns the real path of a file that the user has named. Raises BadInput if the file is ignored or hidden.

        For a symbolic link, both the link and its target are checked.
        """
        real = given.resolve()
        for path in dict.fromkeys((given.parent.resolve() / given.name, real)):
            project = self.project if path.is_relative_to(self._root) else Project(path.parent)
            if reason := project.exclusion_reason(path):
                raise _refusal(f"{field}{given if path.name == given.name else path}", path, project, reason)
        return real

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _add(self, name: str, path: Path) -> None:
        if name not in self.files:
            self._bytes += (size := path.lstat().st_size)
            self._sizes["".join(name.partition("/")[:2])] += size
        self.files[name] = path
        if len(self.files) > _MAX_FILES:
            raise self._too_large(f"has more than {_MAX_FILES:,} files")
        if self._bytes > MAX_BYTES:
            raise self._too_large(f"holds more than {MAX_BYTES // 2**20} MiB")

    def warnings(self) -> tuple[str, ...]:
        shipped = {*self.files, *(str(folder) for name in self.files for folder in PurePosixPath(name).parents)}
        loose = [
            name
            for name, path in sorted(self.files.items())
            if path.is_symlink()
            and os.path.normpath(os.path.join(os.path.dirname(name), os.readlink(path))) not in shipped
        ]
        links = [f"these links lead to files that are not shipped: {some(loose, 5, ', ')}"] if loose else []
        return (*sorted(set(self._warnings)), *links)

    def archive(self) -> bytes:
        buffer = io.BytesIO()
        with (
            gzip.GzipFile(fileobj=buffer, mode="wb", mtime=0) as compressed,
            tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive,
        ):
            for name, path in sorted(self.files.items()):
                info = tarfile.TarInfo(name)
                info.mtime = _FILE_TIME
                if path.is_symlink():  # The link may point into a volume that the job mounts.
                    info.type, info.linkname, info.mode = tarfile.SYMTYPE, os.readlink(path), 0o755
                    archive.addfile(info)
                else:
                    info.mode = 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644
                    info.size = len(content := read_file(path, MAX_BYTES))
                    archive.addfile(info, io.BytesIO(content))
        return buffer.getvalue()

    def _too_large(self, problem: str) -> BadInput:
        largest = ", ".join(f"{name} ({_megabytes(size)})" for name, size in self._sizes.most_common(3))
        return BadInput(
            f"{self._source} is too large to ship: it {problem}. The largest parts are {largest}. List those that the"
            f" job does not need in {self._root / OWN_FILE}, which adds to what git ignores. Put data on a volume"
            " (--mount CLAIM:PATH), or build an image (--image)."
        )


def _entry(folder: Path, contents: _Contents, given: str | None) -> str:
    project = contents.project
    wanted = [Path(os.path.normpath(given)).as_posix()] if given else _ENTRIES
    for name in wanted:
        if name in contents.files:
            return name
        path = project.root / name
        is_inside = not (os.path.isabs(name) or name.startswith("../"))
        if is_inside and os.path.isfile(path) and (reason := project.exclusion_reason(path)):
            raise _refusal(f"entry: {name}", path, project, reason)
    if given:
        raise BadInput(f"entry: {given} is not in {folder}; give a file's path from that folder")
    if reason := project.exclusion_reason(project.root, is_folder=True):
        raise BadInput(f"{folder} {reason}. Move it, or name each file to ship with ! in {folder / OWN_FILE}")
    scripts = some(sorted(name for name in contents.files if name.endswith(".py")), 5, ", ") or "it has none"
    raise BadInput(f"{folder} has no {' or '.join(_ENTRIES)}; name the script with --entry ({scripts})")


def _refusal(shown: str, path: Path, project: Project, reason: str) -> BadInput:
    line = escaped(path.relative_to(project.root).as_posix())
    return BadInput(f"{shown} {reason}. To ship it anyway, add the line !{line} to {project.root / OWN_FILE}")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.2f} MB" if size >= 10_000 else f"{size / 1e3:.1f} kB"
