"""The cluster's cgroup, on cgroup v1 or v2. It holds all the cluster's processes, and is used to find and kill them."""

import errno
import hashlib
import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dev.cluster.layout import STATE
from dev.console import DevError
from dev.paths import ROOT
from dev.shell import run
from dev.waiting import wait_until

_MOUNT = Path("/sys/fs/cgroup")
_NAME = f"sublet-{hashlib.sha256(bytes(ROOT)).hexdigest()[:12]}"
_V2_CONTROLLERS = {"cpu", "cpuset", "hugetlb", "io", "memory", "pids"}
_ENABLED_ON_HOST = STATE / "enabled-controllers"


def create() -> list[Path]:
    """Make the cgroup on the host, and return its folder in each hierarchy."""
    if _is_v2():
        # A v2 cgroup with processes in it cannot have children that use controllers, so ours goes at the top.
        _enable_on_host()
        groups = [_make(_MOUNT / _NAME)]
    else:
        own = _memberships(Path("/proc/self/cgroup").read_text())
        groups = []
        for controllers, mount in _v1_mounts().items():
            parent = mount / own[controllers].lstrip("/")
            # Inside a container `parent` may be missing, because the container's own cgroup is mounted as the root.
            groups.append(_make((parent if parent.is_dir() else mount) / _NAME))
    # By default the whole cluster would get the CPU share of one busy process, such as an image build.
    for group in groups:
        for file, weight in (("cpu.shares", "4096"), ("cpu.weight", "400")):
            if (group / file).exists():
                (group / file).write_text(weight)
    return groups


def mount_inside(children: Iterable[str]) -> None:
    """Mount the cluster's cgroup as the root, with a child for each node and one for all other processes.

    This runs inside the cluster's namespaces.
    """
    v2, hierarchies = _is_v2(), _v1_mounts()
    run("umount", "--lazy", _MOUNT)
    run("mount", "-t", "sysfs", "sysfs", "/sys")  # A fresh sysfs shows this namespace's network devices.
    run("mount", "-t", "cgroup2" if v2 else "tmpfs", "cgroup", _MOUNT)
    if not v2:
        for controllers, mount in hierarchies.items():
            mount.mkdir()
            run("mount", "-t", "cgroup", "-o", controllers, "cgroup", mount)
    for root in [_MOUNT] if v2 else hierarchies.values():
        system = _make(root / "system")
        for pid in (root / "cgroup.procs").read_text().split():
            (system / "cgroup.procs").write_text(pid)
        if v2:
            _enable(root, _available(root))
        for child in children:
            _make(root / child)


def process_ids() -> set[int]:
    """Return the host's ids for every process of this checkout's cluster."""
    found: set[int] = set()
    for group in _existing():
        with suppress(OSError):  # a pod's cgroup can go at any moment
            found.update(map(int, (group / "cgroup.procs").read_text().split()))
    return found - {0}


def destroy() -> None:
    """Kill everything in the cgroup and remove it."""

    def gone() -> bool:
        for pid in process_ids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for group in reversed(_existing()):
            with suppress(OSError):
                group.rmdir()
        return not _existing()

    wait_until(gone, f"the processes in the cgroup {_NAME} to end", timeout=120)
    if _ENABLED_ON_HOST.exists():
        for controller in _ENABLED_ON_HOST.read_text().split():
            with suppress(OSError):  # the kernel refuses if something else has come to depend on it
                (_MOUNT / "cgroup.subtree_control").write_text(f"-{controller}")
        _ENABLED_ON_HOST.unlink()


def _existing() -> list[Path]:
    """Return the folders of the cluster's cgroups, parents first.

    They are found by name, so that a cluster can be stopped even after `.local` was deleted.
    """
    return [Path(folder) for folder, _, _ in os.walk(_MOUNT) if _NAME in folder.split("/")]


def _make(group: Path) -> Path:
    group.mkdir(exist_ok=True)
    if not _is_v2():
        for file in ("cpuset.cpus", "cpuset.mems"):  # a new v1 cpuset is empty, and refuses processes
            if (group / file).exists():
                (group / file).write_text((group.parent / file).read_text())
    return group


def _is_v2() -> bool:
    return (_MOUNT / "cgroup.controllers").exists()


def _available(group: Path) -> set[str]:
    return _V2_CONTROLLERS.intersection((group / "cgroup.controllers").read_text().split())


def _enable(group: Path, controllers: Iterable[str]) -> None:
    for controller in controllers:
        (group / "cgroup.subtree_control").write_text(f"+{controller}")


def _enable_on_host() -> None:
    missing = _available(_MOUNT).difference((_MOUNT / "cgroup.subtree_control").read_text().split())
    _ENABLED_ON_HOST.write_text(" ".join(missing))
    try:
        _enable(_MOUNT, missing)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EROFS, errno.EOPNOTSUPP):
            raise
        raise DevError(
            f"Cannot enable cgroup controllers in {_MOUNT}. In a container, use --privileged --cgroupns=host."
        ) from error


def _memberships(listing: str) -> dict[str, str]:
    """This process's cgroup in each v1 hierarchy, by the hierarchy's controllers."""
    rows = (line.split(":", 2) for line in listing.splitlines())
    return {controllers: path for _, controllers, path in rows if controllers}


def _v1_mounts() -> dict[str, Path]:
    hierarchies = _memberships(Path("/proc/self/cgroup").read_text())
    mounts = (line.split()[1:4] for line in Path("/proc/self/mounts").read_text().splitlines())
    return {
        controllers: Path(folder)
        for folder, kind, options in mounts
        if kind == "cgroup" and Path(folder).parent == _MOUNT
        for controllers in hierarchies
        if set(controllers.split(",")) <= set(options.split(","))
    }
