"""A node's containerd, through its `ctr` client."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from dev.cluster.debian import CONTAINERD
from dev.console import DevError
from dev.images.store import Image, Store
from dev.shell import run, succeeds


class Containerd:
    def __init__(self, pid: int) -> None:
        """`pid` is any process in the node's mount namespace."""
        self._root = Path(f"/proc/{pid}/root")
        socket = self._root / "run/containerd/containerd.sock"
        self._ctr = (str(CONTAINERD / "usr/bin/ctr"), f"--address={socket}", "--namespace=k8s.io")

    def answers(self) -> bool:
        return (self._root / "run/containerd/containerd.sock").exists() and succeeds(*self._ctr, "version")

    def has(self, image: Image) -> bool:
        """Whether the image is complete and unpacked.

        Finding its name is not enough, because an interrupted load leaves the name behind.
        """
        rows = (line.split() for line in run(*self._ctr, "images", "check", f"name=={image.reference}").splitlines())
        return any(image.manifest["digest"] in row and "complete" in row and row[-1] == "true" for row in rows)

    def load(self, image: Image, store: Store) -> None:
        try:
            self._import(image, store)
        except DevError:  # containerd may have collected a layer that this image shares with the one that it replaces.
            self._import(image, store)

    def _import(self, image: Image, store: Store) -> None:
        present = set(run(*self._ctr, "content", "list", "--quiet").split())
        command = [*self._ctr, "images", "import", "-"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as ctr:
            assert ctr.stdin
            with suppress(BrokenPipeError):  # If ctr stops reading, its output says why.
                store.export(image, ctr.stdin, without=present)
            output, _ = ctr.communicate()
        if ctr.returncode:
            raise DevError(f"Could not load {image.reference}: {output.decode().strip()}")

    def forget_last_run(self) -> None:
        """Drop an earlier cluster's containers, and the images that newer builds have replaced."""
        if containers := run(*self._ctr, "containers", "list", "--quiet").split():
            run(*self._ctr, "containers", "delete", *containers)
        shutil.rmtree(self._root / "var/lib/containerd/io.containerd.grpc.v1.cri", ignore_errors=True)
        # containerd's CRI plugin also names each image by its id, which would keep a replaced image alive. The plugin
        # recreates the names that are still needed.
        names = run(*self._ctr, "images", "list", "--quiet").split()
        if ids := [name for name in names if name.startswith("sha256:")]:
            run(*self._ctr, "images", "delete", *ids)
