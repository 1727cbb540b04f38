"""Find the files that a restart would lose: those written outside the volumes since the server started."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import importlib
import os
import pathlib
import re
import stat
from collections.abc import Iterable, Iterator

from .processes import server_pid

# Downloads and other data that a library can fetch or compute again. Each pattern matches the end of a path.
_CACHES = ".cache .keras/datasets .keras/models tfhub_modules"
# Logs, history, compiled code and other files that are not the user's work.
_NOT_WORK = """
    __pycache__ *.pyc .npm .nv .triton .cupy .numba .theano .pytensor .tensorboard-info .node-gyp
    .keras/keras.json .config/matplotlib .matplotlib .fontconfig .conda/environments.txt
    .ipython .jupyter .ipynb_checkpoints .virtual_documents .jupyter_ystore.db* jupyter/runtime
    .sublet .sublet-* *.sublet-partial
    .*_history .lesshst .viminfo .wget-hsts .sudo_as_admin_successful *conda*/pkgs *mamba*/pkgs *forge*/pkgs
    torchinductor_* torch_extensions _remote_module_non_scriptable.py __autograph_generated_file*.py
    tmp/matplotlib-* tmp/pymp-* tmp/ipykernel_* tmp/pip-* tmp/hsperfdata_* tmp/tmux-* tmp/joblib_memmapping_folder_*
    tmp/jupyter-* tmp/node-compile-cache tmp/v8-compile-cache-* var/cache var/log var/lib/apt/lists
    shm/torch_* shm/sem.* shm/nccl-* shm/cuda.* shm/__KMP_* shm/joblib_memmapping_folder_* shm/pym-* shm/plasma*
"""
# Files that Jupyter and IPython write for themselves on every start. They are matched by name and not by folder,
# because an image can put them anywhere, even among the user's files. Kubeflow's images set JUPYTER_RUNTIME_DIR to a
# folder in /tmp, for example.
_JUPYTER_RUNTIME_FILES = """
    kernel-????????-????-????-????-????????????.json jpserver-*.json jpserver-*-open.html nbserver-*.json
    nbserver-*-open.html jupyter_cookie_secret notebook_cookie_secret notebook_secret nbsignatures.db*
    file_id_manager.db* workspaces/*.jupyterlab-workspace serverconfig/sublet_* nbconfig/sublet_*
    profile_*/history.sqlite* profile_*/db startup/00-sublet.py startup/README
"""
_SYSTEM = ("/proc", "/sys", "/dev", "/run", "/var/run")
_SHARED_MEMORY = "/dev/shm"


class _Patterns:
    def __init__(self, text: str) -> None:
        self._names = re.compile("|".join(fnmatch.translate(item) for item in text.split() if "/" not in item))
        self._nested = [
            (re.compile(fnmatch.translate(parent)), re.compile(fnmatch.translate(name)))
            for parent, name in (item.rsplit("/", 2)[-2:] for item in text.split() if "/" in item)
        ]
        # One entry is enough, because a folder's files are checked one after another.
        self._in_folder = functools.lru_cache(maxsize=1)(
            lambda folder: [name for parent, name in self._nested if parent.match(folder)]
        )

    def match(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return bool(self._names.match(name)) or any(
            end.match(name) for end in self._in_folder(os.path.basename(folder))
        )


_CACHE_PATTERNS = _Patterns(_CACHES)
_RUNTIME_PATTERNS = _Patterns(_NOT_WORK + _JUPYTER_RUNTIME_FILES)


def _within(path: str, folders: Iterable[str]) -> bool:
    return any(os.path.join(path, "").startswith(os.path.join(folder, "")) for folder in folders)


def is_runtime_file(path: str) -> bool:
    """Return whether a file or folder is one that programs make for themselves, judging by the end of its path."""
    folder, name = os.path.split(path)
    if name == "migrated":  # Jupyter writes the time of its first start to a file with this name.
        config: str = importlib.import_module("jupyter_core.paths").jupyter_config_dir()
        return folder == os.path.realpath(config)
    return _RUNTIME_PATTERNS.match(path)


def is_in_cache(path: str) -> bool:
    return any(f"/{cache}/" in path for cache in _CACHES.split())


def mounts(table: str) -> dict[str, bool]:
    """Parse the text of mountinfo. Return each mount point, with whether it is writable and is lost with the pod."""
    found = {}
    for line in table.splitlines():
        head, _, tail = line.partition(" - ")
        _, _, _, source, place, options, *_ = head.split(" ")
        place = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), place)
        ephemeral = place == "/" or tail.startswith("tmpfs ") or "kubernetes.io~empty-dir" in source
        system = _within(place, _SYSTEM) and place != _SHARED_MEMORY
        found[place] = ephemeral and "rw" in options.split(",") and not system
    return found


def _mounted() -> dict[str, bool]:
    with open("/proc/self/mountinfo", errors="surrogateescape") as table:
        return mounts(table.read())


def erased_mounts() -> list[str]:
    """Return the container's file systems that end with the pod, or none if this is no pod."""
    return [place for place, ephemeral in _mounted().items() if ephemeral and "KUBERNETES_SERVICE_HOST" in os.environ]


def _open_in_server() -> set[str]:
    """Return the files that the server has open, such as its log."""
    paths, folder = set(), f"/proc/{server_pid()}/fd"
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(folder):
            with contextlib.suppress(OSError):
                paths.add(os.readlink(os.path.join(folder, descriptor)))
    return paths


def _with_real_folder(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def changed(
    roots: list[str], volumes: list[str], since: float, referenced: Iterable[str] = ()
) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files, links and folders under `roots` that changed `since` that time, parents first.

    Package installers set old modification times, so this uses the inode's change time. Of the caches, only the
    `referenced` paths are searched.
    """
    volumes = [os.path.realpath(volume) for volume in volumes]
    avoided = {*_mounted(), *volumes, *_SYSTEM, *_open_in_server()}
    # A cache often holds links to its real files.
    wanted = {each for path in referenced for each in (os.path.realpath(path), _with_real_folder(path))}
    leading = {str(parent) for path in wanted for parent in pathlib.PurePath(path).parents}
    folders = [(root, False) for root in map(os.path.realpath, roots) if root not in volumes]
    while folders:
        folder, only_wanted = folders.pop()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.path in avoided:
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                is_folder, is_new = stat.S_ISDIR(status.st_mode), status.st_ctime > since
                if not (is_folder or is_new) or is_runtime_file(entry.path):
                    continue
                unwanted = (only_wanted or _CACHE_PATTERNS.match(entry.path)) and entry.path not in wanted
                if unwanted and entry.path not in leading:
                    continue
                if is_folder:
                    folders.append((entry.path, unwanted))
                if is_new and (is_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                    yield entry.path, status
