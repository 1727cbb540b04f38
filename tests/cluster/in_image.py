"""Running the checks in tests/in_image, which need an image's packages, in a pod of that image."""

import importlib.util
import re
import shutil
from pathlib import Path

from dev.paths import ROOT
from tests.objects import pod

# These packages are all pure Python, so the development environment's copies run in any image.
PYTEST = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")


def stage(folder):
    """Fills a folder with the checks and with pytest."""
    shutil.copytree(ROOT / "tests/in_image", folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in PYTEST:
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name == "__init__.py":
            shutil.copytree(origin.parent, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(origin, folder)


def start(kubectl, image, job):
    """Starts a pod of `image`, named after it, with a job's checkpoint folder mounted at /volume."""
    folder = kubectl.status("gtj", job)["checkpoint"]
    sleeper = pod(image, volumes=[{"name": "volume", "persistentVolumeClaim": {"claimName": folder["claimName"]}}])
    sleeper["spec"]["containers"][0] |= {
        "image": f"sublet/{image}:dev",
        "command": ["sleep", "3600"],
        "volumeMounts": [{"name": "volume", "mountPath": "/volume", "subPath": folder["subPath"]}],
    }
    kubectl.apply(sleeper)
    kubectl.wait(f"pod {image} to run", lambda: kubectl.status("pod", image).get("phase") == "Running")


def check(kubectl, image, tmp_path, *files):
    """Runs these files' tests in the pod. All must pass, and none be skipped."""
    stage(tmp_path / "checks")
    kubectl("cp", "--no-preserve", tmp_path / "checks", f"{image}:/tmp/checks")
    command = f"cd /tmp/checks && timeout 600 python -m pytest -q {' '.join(files)} 2>&1 || true"
    report = kubectl("exec", image, "--", "sh", "-c", command)
    print(report)
    assert re.fullmatch(r"\d+ passed(, \d+ warnings?)? in .*", report.strip().splitlines()[-1]), report
