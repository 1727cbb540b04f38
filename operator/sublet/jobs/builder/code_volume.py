"""Puts the files of `spec.code` in a worker, and the packages that they require."""

import copy

from sublet.api import names
from sublet.api.base import Json
from sublet.api.job import Code

WORKSPACE = "/workspace"
_ARCHIVE, _PACKAGES = "/opt/sublet-code", "/opt/sublet-packages"

# Kubernetes rewrites "$(" and "$$" in a command, so these scripts use neither.
_UNPACK = f"tar -xzof {_ARCHIVE}/{names.CODE_KEY}"
# A virtual environment that sees the image's packages, even if those are in another. pip then installs only what is
# missing, and needs no right to write to the image.
_LINK = """\
import glob, sys
with open(glob.glob(sys.argv[1] + "/lib/python*/site-packages")[0] + "/image.pth", "w") as file:
    file.writelines("import site; site.addsitedir(%r)\\n" % path for path in sys.path if path.endswith("-packages"))
"""
_INSTALL = f"""\
python3 -m venv --without-pip {_PACKAGES}
python3 -c '{_LINK}' {_PACKAGES}
TMPDIR={_PACKAGES} {_PACKAGES}/bin/python -m pip install --disable-pip-version-check --no-cache-dir --requirement "$1"
"""
_SHARED = ("image", "imagePullPolicy", "env", "envFrom", "resources", "securityContext", "volumeMounts", "workingDir")


def like_trainer(trainer: Json) -> Json:
    """The start of an init container that runs as the trainer would, and sees what it sees."""
    return copy.deepcopy({field: trainer[field] for field in _SHARED if field in trainer})


def add_files(code: Code, spec: Json, trainer: Json) -> None:
    """The files are unpacked by a container like the trainer, so that they belong to its user."""
    scratch = {"sublet-workspace": WORKSPACE} | ({"sublet-packages": _PACKAGES} if code.requirements else {})
    for name, path in scratch.items():
        spec.setdefault("volumes", []).append({"name": name, "emptyDir": {}})
        # Before the user's, which may be inside the workspace.
        trainer.setdefault("volumeMounts", []).insert(0, {"name": name, "mountPath": path})
    trainer.setdefault("workingDir", WORKSPACE)
    if not any(variable["name"] == "PYTHONUNBUFFERED" for variable in trainer["env"]):
        trainer["env"].append({"name": "PYTHONUNBUFFERED", "value": "1"})

    setup = like_trainer(trainer)
    script, arguments = (f"{_UNPACK}\n{_INSTALL}", [code.requirements]) if code.requirements else (_UNPACK, [])
    setup |= {
        "name": names.SETUP_CONTAINER,
        "command": ["/bin/sh", "-ec", script, "sublet", *(each.replace("$", "$$") for each in arguments)],
        "workingDir": WORKSPACE,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    setup["volumeMounts"].append({"name": "sublet-code", "mountPath": _ARCHIVE})
    spec["volumes"].append({"name": "sublet-code", "configMap": {"name": code.config_map_name}})
    spec.setdefault("initContainers", []).append(setup)


def with_packages(command: list[str]) -> list[str]:
    """A pod cannot add to its image's PATH, so a shell does."""
    return ["/bin/sh", "-c", f'PATH="{_PACKAGES}/bin:$PATH"; exec "$@"', "sublet", *command]
