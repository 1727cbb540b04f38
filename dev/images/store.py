"""Built images as content-addressed blobs, so that a layer is stored, and sent to a node, only once."""

import hashlib
import io
import json
import shutil
import tarfile
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypedDict

_OCI = "application/vnd.oci.image"


class Descriptor(TypedDict):
    mediaType: str
    digest: str
    size: int


@dataclass(frozen=True)
class Image:
    name: str
    content_hash: str
    manifest: Descriptor

    @property
    def reference(self) -> str:
        """The name that a kubelet looks for when a pod says `sublet/NAME:dev`."""
        return f"docker.io/sublet/{self.name}:dev"


class Store:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def get(self, name: str, content_hash: str) -> Image | None:
        record = self._record(name, content_hash)
        return Image(name, content_hash, json.loads(record.read_text())) if record.exists() else None

    def add(self, name: str, content_hash: str, config: IO[bytes], layers: Sequence[IO[bytes]]) -> Image:
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{_OCI}.manifest.v1+json",
            "config": self._put(config, "config.v1+json"),
            "layers": [self._put(layer, _layer_type(layer)) for layer in layers],
        }
        descriptor = self._put(_as_stream(manifest), "manifest.v1+json")
        record = self._record(name, content_hash)
        partial = record.with_suffix(".partial")
        partial.write_text(json.dumps(descriptor))
        partial.rename(record)
        return Image(name, content_hash, descriptor)

    def add_archive(self, name: str, content_hash: str, archive: Path) -> Image:
        """Add the image in a file of `docker save` format."""
        with tarfile.open(archive) as tar:
            entry = json.load(_member(tar, "manifest.json"))[0]
            layers = [_member(tar, layer) for layer in entry["Layers"]]
            return self.add(name, content_hash, _member(tar, entry["Config"]), layers)

    def export(self, image: Image, stream: IO[bytes], *, without: Collection[str] = ()) -> None:
        """Write an OCI archive, leaving out the layers whose digests the receiver has."""
        manifest = json.loads(self._blob(image.manifest["digest"]).read_text())
        layers = [layer for layer in manifest["layers"] if layer["digest"] not in without]
        named = {**image.manifest, "annotations": {"io.containerd.image.name": image.reference}}
        documents = {
            "oci-layout": {"imageLayoutVersion": "1.0.0"},
            "index.json": {"schemaVersion": 2, "manifests": [named]},
        }
        # With the default 10 KiB buffers, Python is the slowest part of loading an image.
        with tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 20) as tar:
            tar.copybufsize = 1 << 20  # type: ignore[attr-defined]
            for name, document in documents.items():
                content, header = _as_stream(document), tarfile.TarInfo(name)
                header.size = len(content.getvalue())
                tar.addfile(header, content)
            for digest in {blob["digest"] for blob in [image.manifest, manifest["config"], *layers]}:
                tar.add(self._blob(digest), f"blobs/{digest.replace(':', '/')}")

    def _put(self, content: IO[bytes], kind: str) -> Descriptor:
        checksum = hashlib.sha256()
        while chunk := content.read(1 << 20):
            checksum.update(chunk)
        digest, size = f"sha256:{checksum.hexdigest()}", content.tell()
        if not (blob := self._blob(digest)).exists():
            blob.parent.mkdir(parents=True, exist_ok=True)
            content.seek(0)
            with tempfile.TemporaryDirectory(dir=self._directory) as scratch:
                with (partial := Path(scratch, "blob")).open("wb") as file:
                    shutil.copyfileobj(content, file, 1 << 20)
                partial.rename(blob)
        return {"mediaType": f"{_OCI}.{kind}", "digest": digest, "size": size}

    def _blob(self, digest: str) -> Path:
        return self._directory / "blobs" / digest.removeprefix("sha256:")

    def _record(self, name: str, content_hash: str) -> Path:
        return self._directory / f"{name}-{content_hash}.json"


def _as_stream(document: Any) -> io.BytesIO:
    return io.BytesIO(json.dumps(document).encode())


def _member(tar: tarfile.TarFile, name: str) -> IO[bytes]:
    content = tar.extractfile(name)
    assert content is not None, f"{name} is not a file"
    return content


def _layer_type(layer: IO[bytes]) -> str:
    magic = layer.read(2)
    layer.seek(0)
    return "layer.v1.tar+gzip" if magic == b"\x1f\x8b" else "layer.v1.tar"
