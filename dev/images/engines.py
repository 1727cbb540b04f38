"""buildah, podman and docker behind one interface."""

import hashlib
import os
import re
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from dev import apt
from dev.console import DevError
from dev.paths import LOCAL
from dev.shell import Arg, run, run_logged, succeeds, which

_STORAGE = LOCAL / "containers"


class Engine(ABC):
    command: tuple[Arg, ...]

    @abstractmethod
    def build(
        self, dockerfile: Path, context: Path, image: str, arguments: Mapping[str, str], mounts: Mapping[str, Path]
    ) -> None:
        """Build with the layer cache on, and with `mounts` visible to each RUN but absent from the image."""

    def has(self, image: str) -> bool:
        return succeeds(*self.command, "image", "inspect", image)

    def pull(self, image: str) -> bool:
        return succeeds(*self.command, "pull", image)

    def tag(self, image: str, alias: str) -> None:
        run(*self.command, "tag", image, alias)

    def push(self, image: str) -> None:
        run(*self.command, "push", image, show=True)

    def save(self, image: str, archive: Path) -> None:
        """Write the image in `docker save` format."""
        run(*self.command, "save", "--output", archive, image)

    def _build(
        self, options: list[str], dockerfile: Path, context: Path, image: str, arguments: Mapping[str, str]
    ) -> None:
        run_logged(
            *self.command,
            "build",
            *options,
            *(f"--build-arg={name}={value}" for name, value in arguments.items()),
            f"--file={dockerfile}",
            f"--tag={image}",
            context,
            log=LOCAL / "logs" / f"build-{image.rpartition('/')[2].partition(':')[0]}.log",
            progress=r".{0,20}(STEP \d+/\d+:|\d+/\d+\]) RUN ",
            env={"DOCKER_BUILDKIT": "1"},
        )


class Podman(Engine):
    def __init__(self) -> None:
        self.command = ("podman",)
        if sys.platform == "linux":  # elsewhere podman is a client of a virtual machine
            # podman refuses a run folder whose path is longer than 50 characters.
            checkout = hashlib.sha256(bytes(LOCAL)).hexdigest()[:12]
            run_folder = Path(tempfile.gettempdir(), f"sublet-podman-{checkout}")
            self.command += ("--root", _STORAGE / "podman", "--runroot", run_folder)

    def build(
        self, dockerfile: Path, context: Path, image: str, arguments: Mapping[str, str], mounts: Mapping[str, Path]
    ) -> None:
        volumes = [f"--volume={source}:{target}:ro" for target, source in mounts.items()]
        # Isolation by chroot needs no container runtime, and makes no bridge or firewall rule on the host.
        options = ["--layers", "--force-rm", "--isolation=chroot", *volumes]
        self._build(options, dockerfile, context, image, arguments)


class Buildah(Podman):
    def __init__(self) -> None:
        self.command = ("buildah", "--root", _STORAGE / "buildah", "--runroot", _STORAGE / "run")
        if succeeds("unshare", "--mount", "true"):
            # As root, an interrupted build would leave its mounts on the host, and `.local` could not be deleted.
            self.command = ("unshare", "--mount", *self.command)

    def has(self, image: str) -> bool:
        return succeeds(*self.command, "inspect", "--type=image", image)

    def save(self, image: str, archive: Path) -> None:
        run(*self.command, "push", "--quiet", image, f"docker-archive:{archive}")


class Docker(Engine):
    command = ("docker",)

    def build(
        self, dockerfile: Path, context: Path, image: str, arguments: Mapping[str, str], mounts: Mapping[str, Path]
    ) -> None:
        text, options = with_buildkit_mounts(dockerfile.read_text(), mounts)
        with tempfile.TemporaryDirectory() as folder:
            (rewritten := Path(folder, "Dockerfile")).write_text(text)
            self._build(["--progress=plain", *options], rewritten, context, image, arguments)


def with_buildkit_mounts(dockerfile: str, mounts: Mapping[str, Path]) -> tuple[str, list[str]]:
    """`docker build` has no --volume, so give each RUN the mounts. Returns the Dockerfile and its build options."""
    flags, options = "", []
    for index, (target, source) in enumerate(mounts.items()):
        if source.is_dir():
            flags += f"--mount=type=bind,from=host{index},target={target} "
            options.append(f"--build-context=host{index}={source}")
        else:
            flags += f"--mount=type=secret,id=host{index},target={target},mode=0444 "
            options.append(f"--secret=id=host{index},src={source}")
    return re.sub(r"(?m)^RUN\s+", lambda match: match[0] + flags, dockerfile), options


@cache
def choose() -> Engine:
    """Return the engine to use. Those without a daemon are preferred, because they keep layers inside the checkout."""
    engines: dict[str, type[Engine]] = {"buildah": Buildah, "podman": Podman, "docker": Docker}
    if wanted := os.environ.get("SUBLET_BUILDER"):
        if wanted not in engines or not which(wanted):
            raise DevError(f"SUBLET_BUILDER is {wanted}. Set it to an installed one of: {', '.join(engines)}.")
        return engines[wanted]()
    for name, engine in engines.items():
        if which(name) and (name != "docker" or succeeds("docker", "info", timeout=20)):
            return engine()
    apt.require({"buildah": "buildah"})
    return Buildah()
