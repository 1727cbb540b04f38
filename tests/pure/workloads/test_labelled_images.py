import gzip

import numpy as np
import pytest

from sublet_workloads.common.output import WorkloadError
from sublet_workloads.data import labelled_images

PIXELS = np.random.default_rng(0).integers(256, size=(40, 4, 4), dtype=np.uint8)
LABELS = np.arange(40) % 3
CSV = "".join(",".join(map(str, [*image.ravel(), label])) + "\n" for image, label in zip(PIXELS, LABELS, strict=True))


def npz(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **({"images": PIXELS, "labels": LABELS} | arrays))
    return tmp_path / "data.npz"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.csv", CSV.encode()),
        ("data.csv.gz", gzip.compress(CSV.encode())),
        ("spreadsheet.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_fifth_image_is_held_out(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    training, held_out = labelled_images.load(tmp_path / name)
    assert (len(training), training.shape, training.classes) == (32, (4, 4, 1), 3)
    assert (held_out.pixels[..., 0] == PIXELS[4::5]).all()
    assert (held_out.labels == LABELS[4::5]).all()


def test_an_npz_file_can_hold_colour_images_of_any_size(tmp_path):
    training, _ = labelled_images.load(npz(tmp_path, images=np.zeros((40, 6, 9, 3)), labels=LABELS[:, None]))
    images, labels = training.training_batch(step=0, batch_size=8, seed=0, rank=0, ranks=1)
    assert (images.shape, labels.shape) == ((8, 6, 9, 3), (8,))


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("absent.csv", None, "No such file"),
        ("empty.csv", b"", "at least 5"),
        ("header.csv", b"pixel,label\n" + CSV.encode(), "could not convert string 'pixel'"),
        ("ragged.csv", CSV.encode() + b"1,2\n", "row 41"),
        ("oblong.csv", b"1,2,3,0\n" * 9, "3 pixels, which is not a square number"),
        ("cut.csv.gz", gzip.compress(CSV.encode())[:-20], "ended before"),
        ("text.npz", b"hello", "not a zip file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_named_with_the_reason(tmp_path, name, content, says):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(WorkloadError, match=rf"cannot read images from .*{name}: .*{says}.*--data takes"):
        labelled_images.load(tmp_path / name)


@pytest.mark.parametrize(
    ("arrays", "says"),
    [
        ({"images": PIXELS / 255}, "pixels must be whole numbers"),
        ({"images": PIXELS.reshape(40, 16)}, "images' shape"),
        ({"images": np.zeros((40, 3, 8, 8))}, "channels last"),
        ({"labels": LABELS[:-1]}, "there are 40 images"),
        ({"labels": LABELS - 1}, "labels must be whole numbers"),
        ({"labels": LABELS.astype(str)}, "labels must be whole numbers"),
        ({"labels": LABELS.astype(object)}, "Object arrays cannot be loaded"),
        ({"labels": LABELS * 0}, "nothing to learn"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_that_would_train_wrongly_are_refused(tmp_path, arrays, says):
    with pytest.raises(WorkloadError, match=says):
        labelled_images.load(npz(tmp_path, **arrays))


def test_the_ranks_share_each_epoch_without_overlap():
    data = labelled_images.Images(PIXELS[..., None], np.arange(40), classes=40)

    def epoch(number):
        steps = range(4 * number, 4 * number + 4)
        return [label for step in steps for rank in range(3) for label in data.training_batch(step, 10, 0, rank, 3)[1]]

    assert sorted(epoch(0)) == sorted(epoch(1)) == list(range(40))
    assert epoch(0) != epoch(1)
    scored = [index for rank in range(3) for batch in data.shard(rank, 3, batch_size=4) for index in batch]
    assert sorted(scored) == list(range(40))
