"""Mounts a job's checkpoint folder in a worker."""

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.jobs.builder.claim_volumes import writable_volume
from sublet.jobs.builder.code_volume import like_trainer
from sublet.jobs.lifecycle.checkpoint_folders import ROOT
from sublet.launcher.commands import is_python, is_shell

_NAME, _CLAIM_DIR = "sublet-checkpoint", "/opt/sublet-claim"

# Both scripts give the folder the mode of the volume's root. If they cannot create it, the kubelet does.
_MAKE_IN_SHELL = f'mkdir -p -m "`stat -c %a {_CLAIM_DIR}`" "{_CLAIM_DIR}/$1" || true'
_MAKE_IN_PYTHON = f"""\
import os, sys
os.umask(~os.stat("{_CLAIM_DIR}").st_mode & 0o777)
try:
    os.makedirs("{_CLAIM_DIR}/" + sys.argv[1])
except OSError:
    pass
"""


def mount_checkpoint(job: GpuTrainingJob, spec: Json, trainer: Json) -> None:
    """Mounts the folder. A dry run can happen before the folder is in status, and then uses the job's name."""
    assert job.spec.checkpoint
    claim, recorded = job.spec.checkpoint.claim_name, job.status.checkpoint
    folder = recorded.sub_path if recorded and recorded.sub_path else job.name
    volume = writable_volume(spec, claim, _NAME)
    mount = {"name": volume, "mountPath": names.CHECKPOINT_DIR}
    if folder != ROOT:
        mount["subPath"] = folder
        _make_folder(spec, trainer, volume, folder)
    trainer["volumeMounts"].append(mount)


def _make_folder(spec: Json, trainer: Json, volume: str, folder: str) -> None:
    """Adds an init container that makes the folder as the trainer's user, if the trainer runs Python or a shell.

    Otherwise the kubelet makes the folder as root, and a user who owns the volume may be unable to write to it.
    """
    program = next(iter(trainer.get("command") or ()), "")
    if is_python(program):
        command = [program, "-S", "-c", _MAKE_IN_PYTHON]
    elif is_shell(program):
        command = [program, "-c", _MAKE_IN_SHELL, "sublet"]
    else:
        return
    container: Json = like_trainer(trainer) | {"name": _NAME, "command": [*command, folder.replace("$", "$$")]}
    container["volumeMounts"].append({"name": volume, "mountPath": _CLAIM_DIR})
    spec.setdefault("initContainers", []).append(container)
