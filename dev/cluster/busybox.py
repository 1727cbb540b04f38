"""Builds `sublet/busybox:dev` without a build engine. It is every pod's sandbox image, and serves quick test pods."""

import hashlib
import io
import json
import re
import tarfile
from pathlib import Path

from dev.cluster.debian import BUSYBOX
from dev.images.build import STORE
from dev.images.store import Image
from dev.shell import run

_IDLE = ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]
_ACCOUNTS = {"etc/passwd": b"root:x:0:0::/root:/bin/sh\n", "etc/group": b"root:x:0:\n"}


def image() -> Image:
    layer = _layer()
    digest = hashlib.sha256(layer).hexdigest()
    config = {
        "architecture": run("dpkg", "--print-architecture").strip(),
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": _IDLE},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    document = json.dumps(config).encode()
    content_hash = hashlib.sha256(document).hexdigest()[:20]
    return STORE.get("busybox", content_hash) or STORE.add(
        "busybox", content_hash, io.BytesIO(document), [io.BytesIO(layer)]
    )


def _layer() -> bytes:
    # Use the dynamically linked busybox and its libraries, because the static one crashes when it looks up a host name.
    program = next(file for file in sorted(BUSYBOX.glob("**/bin/busybox")) if not file.is_symlink())
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", program))
    files = {"bin/busybox": program.read_bytes(), **{file[1:]: Path(file).read_bytes() for file in libraries}}
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        scratch = tarfile.TarInfo("tmp")
        scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(scratch)
        for name, content in {**files, **_ACCOUNTS}.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o644 if name in _ACCOUNTS else 0o755
            tar.addfile(entry, io.BytesIO(content))
        for applet in sorted(set(run(program, "--list").split()) - {"busybox"}):
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    return archive.getvalue()
