"""Adds the files of `spec.code`, and the packages that they require, to a worker."""

import copy
import shlex

from sublet.api import names
from sublet.api.base import Json
from sublet.api.job import Code
from sublet.launcher import delivery
from sublet.launcher.container import CODE_VARIABLE

WORKSPACE = "/workspace"
_ARCHIVE, _PACKAGES = "/opt/sublet-code", "/opt/sublet-packages"

# Kubernetes rewrites "$(" and "$$" in a command, so these scripts use neither.
_UNPACK = f"tar -xzof {_ARCHIVE}/{names.CODE_KEY}"
# This script makes the image's packages visible in the new virtual environment, even if the image keeps them in one of
# its own. pip then installs only what is missing, and needs no write access to the image.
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
    """Returns the fields that give an init container the trainer's image, user, variables and mounts."""
    return copy.deepcopy({field: trainer[field] for field in _SHARED if field in trainer})


def add_files(code: Code, spec: Json, trainer: Json) -> None:
    """Adds an init container that unpacks the code. It runs as the trainer's user, so that user owns the files."""
    scratch = {"sublet-workspace": WORKSPACE} | ({"sublet-packages": _PACKAGES} if code.requirements else {})
    for name, path in scratch.items():
        spec.setdefault("volumes", []).append({"name": name, "emptyDir": {}})
        # These mounts come before the user's, which may be inside the workspace.
        trainer.setdefault("volumeMounts", []).insert(0, {"name": name, "mountPath": path})
    trainer.setdefault("workingDir", WORKSPACE)
    if not any(variable["name"] == "PYTHONUNBUFFERED" for variable in trainer["env"]):
        trainer["env"].append({"name": "PYTHONUNBUFFERED", "value": "1"})

    setup = like_trainer(trainer)
    trainer["env"].append({"name": CODE_VARIABLE, "value": WORKSPACE})
    unpack = shlex.join(delivery.tool("--fetch-code", code.sha256)) if code.sha256 else _UNPACK
    script, arguments = (f"{unpack}\n{_INSTALL}", [code.requirements]) if code.requirements else (unpack, [])
    setup |= {
        "name": names.SETUP_CONTAINER,
        "command": ["/bin/sh", "-ec", script, "sublet", *(each.replace("$", "$$") for each in arguments)],
        "workingDir": WORKSPACE,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if code.config_map_name:
        setup["volumeMounts"].append({"name": "sublet-code", "mountPath": _ARCHIVE})
        spec["volumes"].append({"name": "sublet-code", "configMap": {"name": code.config_map_name}})
    spec.setdefault("initContainers", []).append(setup)


def with_packages(command: list[str]) -> list[str]:
    """Wraps the command in a shell that adds the packages to PATH, because a pod spec cannot extend an image's PATH."""
    return ["/bin/sh", "-c", f'PATH="{_PACKAGES}/bin:$PATH"; exec "$@"', "sublet", *command]
