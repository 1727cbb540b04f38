"""Sublet as a user gets it: built from the files that git knows, and installed outside the checkout."""

import os
import shutil
import sys

from dev.paths import ROOT
from dev.shell import run

_CONSTRAINED = ("--disable-pip-version-check", "--quiet", "--constraint", ROOT / "operator/requirements.txt")


def repository(folder):
    """A git repository of the working tree, so that changes which are not yet committed are tested too."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if name and (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    settings = {"GIT_CONFIG_GLOBAL": os.devnull}
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
        run("git", *command.split(), cwd=folder, env=settings)
    return folder


def wheel(source, folder):
    """Builds the wheel from the source distribution, as a release does."""
    run(sys.executable, "-m", "build", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def wheelhouse(built, folder):
    """Fills a folder with the built wheel and all its dependencies, for pods that have no network."""
    run(sys.executable, "-m", "pip", "download", *_CONSTRAINED, "--dest", folder, built)
    return folder


def install(requirement, folder):
    """Installs a requirement in a new virtual environment, and returns that environment's `bin` folder."""
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", *_CONSTRAINED, requirement, cwd=folder)
    return folder / "bin"
