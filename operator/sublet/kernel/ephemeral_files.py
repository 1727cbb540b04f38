"""Find the files that a restart would lose: those written outside the volumes since the server started."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import importlib
import os
import re
import stat
from collections.abc import Iterator

from .processes import server_pid

# Caches, logs, history and runtime files, which are not the user's work. Each pattern matches the end of a path.
_NOT_WORK = """
    __pycache__ *.pyc .cache .npm .nv .triton .cupy .numba .theano .pytensor .tensorboard-info .node-gyp
    .keras/keras.json .keras/datasets .keras/models .config/matplotlib .matplotlib .fontconfig .conda/environments.txt
    .ipython .jupyter .ipynb_checkpoints .virtual_documents .jupyter_ystore.db* jupyter/runtime
    .sublet .sublet-* *.sublet-partial
    .*_history .lesshst .viminfo .wget-hsts .sudo_as_admin_successful *conda*/pkgs *mamba*/pkgs *forge*/pkgs
    torchinductor_* torch_extensions _remote_module_non_scriptable.py __autograph_generated_file*.py tfhub_modules
    tmp/matplotlib-* tmp/pymp-* tmp/ipykernel_* tmp/pip-* tmp/hsperfdata_* tmp/tmux-* tmp/joblib_memmapping_folder_*
    tmp/jupyter-* tmp/node-compile-cache tmp/v8-compile-cache-* var/cache var/log var/lib/apt/lists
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
_PATTERNS = (_NOT_WORK + _JUPYTER_RUNTIME_FILES).split()
_NAMES = re.compile("|".join(fnmatch.translate(item) for item in _PATTERNS if "/" not in item))
_NESTED_NAMES = [
    (re.compile(fnmatch.translate(parent)), re.compile(fnmatch.translate(name)))
    for parent, name in (item.rsplit("/", 2)[-2:] for item in _PATTERNS if "/" in item)
]
_SYSTEM = ("/proc", "/sys", "/dev", "/run", "/var/run")


def _within(path: str, folders: list[str] | tuple[str, ...]) -> bool:
    return any(os.path.join(path, "").startswith(os.path.join(folder, "")) for folder in folders)


def is_user_work(path: str) -> bool:
    """Return whether a file or folder may be the user's work, judging by the end of its path."""
    folder, name = os.path.split(path)
    if name == "migrated":  # Jupyter writes the time of its first start to a file with this name.
        config: str = importlib.import_module("jupyter_core.paths").jupyter_config_dir()
        return folder != os.path.realpath(config)
    return not (_NAMES.match(name) or any(end.match(name) for end in _patterns_in(os.path.basename(folder))))


@functools.lru_cache(maxsize=1)  # One entry is enough, because a folder's files are checked one after another.
def _patterns_in(folder_name: str) -> list[re.Pattern[str]]:
    return [name for parent, name in _NESTED_NAMES if parent.match(folder_name)]


def mounts(table: str) -> dict[str, bool]:
    """Parse the text of mountinfo. Return each mount point, with whether it is writable and is lost with the pod."""
    found = {}
    for line in table.splitlines():
        head, _, tail = line.partition(" - ")
        _, _, _, source, place, options, *_ = head.split(" ")
        place = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), place)
        ephemeral = place == "/" or tail.startswith("tmpfs ") or "kubernetes.io~empty-dir" in source
        found[place] = ephemeral and "rw" in options.split(",") and not _within(place, _SYSTEM)
    return found


def _open_in_server() -> set[str]:
    """Return the files that the server has open, such as its log."""
    paths, folder = set(), f"/proc/{server_pid()}/fd"
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(folder):
            with contextlib.suppress(OSError):
                paths.add(os.readlink(os.path.join(folder, descriptor)))
    return paths


def changed(roots: list[str] | None, volumes: list[str], since: float) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the files, links and folders under `roots` that changed `since` that time, parents first.

    With no `roots`, search the container's ephemeral file systems, or nothing outside a pod. Package installers set old
    modification times, so this uses the inode's change time.
    """
    with open("/proc/self/mountinfo", errors="surrogateescape") as table:
        mounted = mounts(table.read())
    if roots is None:
        roots = [place for place, ephemeral in mounted.items() if ephemeral and "KUBERNETES_SERVICE_HOST" in os.environ]
    volumes = [os.path.realpath(volume) for volume in volumes]
    avoided = {*mounted, *volumes, *_SYSTEM, *_open_in_server()}
    folders = [root for root in map(os.path.realpath, roots) if root not in volumes]
    while folders:
        folder = folders.pop()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.path in avoided:
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                is_folder, is_new = stat.S_ISDIR(status.st_mode), status.st_ctime > since
                if not (is_folder or is_new) or not is_user_work(entry.path):
                    continue
                if is_folder:
                    folders.append(entry.path)
                if is_new and (is_folder or stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                    yield entry.path, status
