"""Labelled images: the user's own, or 5,000 handwritten digits from MNIST. See workloads/DATA-NOTICE."""

import gzip
import warnings
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from sublet_workloads.common.output import WorkloadError

BUNDLED = Path("/opt/sublet/data/mnist_5k.csv.gz")
FORMATS = (
    "an .npz file with `images` and `labels`, or a CSV file with a square image's pixels and its label in each row"
)
MAX_SHIFT = 2  # pixels
_MAX_CLASSES = 100_000

Batch = tuple[NDArray[np.float32], NDArray[np.int64]]


@dataclass(frozen=True)
class Images:
    pixels: NDArray[np.uint8]  # count x height x width x channels
    labels: NDArray[np.int64]
    classes: int

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, int, int]:
        _, height, width, channels = self.pixels.shape
        return height, width, channels

    def take(self, indices: NDArray[np.int64]) -> Batch:
        """Return these images, with pixels scaled from 0 to 1, and their labels."""
        return self.pixels[indices].astype(np.float32) / np.float32(255), self.labels[indices]

    def shard(self, rank: int, ranks: int, batch_size: int = 256) -> list[NDArray[np.int64]]:
        """Return one rank's share of the indices, in batches. Every image is in exactly one rank's share."""
        mine = np.arange(len(self))[rank::ranks]
        return [mine[first : first + batch_size] for first in range(0, len(mine), batch_size)]

    def training_batch(self, step: int, batch_size: int, seed: int, rank: int, ranks: int) -> Batch:
        """Return one rank's share of a step's `batch_size` images, each shifted by a few pixels.

        The batch depends only on the seed and the step, so a run can resume at any step.
        """
        epoch, position = divmod(step, len(self) // batch_size)
        order, shifts = _epoch(seed, epoch, len(self))
        mine = order[position * batch_size : (position + 1) * batch_size][rank::ranks]
        images, labels = self.take(mine)
        height, width, _ = self.shape
        padded = np.pad(images, [(0, 0), (MAX_SHIFT, MAX_SHIFT), (MAX_SHIFT, MAX_SHIFT), (0, 0)])
        moved = [image[y : y + height, x : x + width] for image, (y, x) in zip(padded, shifts[mine], strict=True)]
        return np.stack(moved), labels


def load(path: Path) -> tuple[Images, Images]:
    """Return the training set and the held-out set.

    Every fifth image is held out, whatever the seed, so that any two runs are scored on the same images.
    """
    try:
        pixels, labels = _checked(*(_read_npz(path) if path.suffix.lower() == ".npz" else _read_csv(path)))
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise WorkloadError(f"cannot read images from {path}: {reason}. --data takes {FORMATS}.") from error
    held_out, classes = np.arange(len(labels)) % 5 == 4, int(labels.max()) + 1
    return Images(pixels[~held_out], labels[~held_out], classes), Images(pixels[held_out], labels[held_out], classes)


@lru_cache(maxsize=1)
def _epoch(seed: int, epoch: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    random = np.random.default_rng([seed, epoch])
    return random.permutation(count), random.integers(2 * MAX_SHIFT + 1, size=(count, 2))


def _read_npz(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        if not {"images", "labels"} <= set(arrays.files):
            raise ValueError(f"it holds {', '.join(arrays.files) or 'no arrays'}")
        return arrays["images"], arrays["labels"]


def _read_csv(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy warns about an empty file, which is reported as an error later.
        rows = np.loadtxt(file, delimiter=",", quotechar='"', dtype=np.float32, ndmin=2)
    side = round((rows.shape[1] - 1) ** 0.5)
    if side * side != rows.shape[1] - 1:
        raise ValueError(f"a row has {rows.shape[1] - 1} pixels, which is not a square number")
    return rows[:, :-1].reshape(len(rows), side, side), rows[:, -1]


def _checked(images: NDArray[Any], labels: NDArray[Any]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    if labels.size < 5:
        raise ValueError(f"it holds {labels.size} labels, and at least 5 are needed")
    pixels = images[..., np.newaxis] if images.ndim == 3 else images
    if pixels.ndim != 4 or not pixels.size or pixels.shape[3] > 4:
        raise ValueError(f"the images' shape is {images.shape}, not (count, height, width) with up to 4 channels last")
    if labels.shape not in ((len(pixels),), (len(pixels), 1)):
        raise ValueError(f"the labels' shape is {labels.shape}, and there are {len(pixels)} images")
    if not _whole_numbers(pixels, 255):
        raise ValueError("pixels must be whole numbers from 0 to 255")
    if not _whole_numbers(labels, _MAX_CLASSES - 1):
        raise ValueError(f"labels must be whole numbers from 0 to {_MAX_CLASSES - 1}")
    if labels.min() == labels.max():
        raise ValueError(f"every label is {labels.min():g}, so there is nothing to learn")
    return pixels.astype(np.uint8, copy=False), labels.astype(np.int64).ravel()


def _whole_numbers(values: NDArray[Any], maximum: int) -> bool:
    if values.dtype.kind not in "iuf" or not 0 <= values.min() <= values.max() <= maximum:
        return False
    return values.dtype.kind != "f" or bool((values == values.round()).all())
