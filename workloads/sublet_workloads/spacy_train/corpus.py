"""Convert and check the training texts, as the .spacy files that a config reads."""

import csv
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spacy.language import Language
from spacy.tokens import DocBin

from sublet_workloads.common.output import WorkloadError

BUNDLED = Path("/opt/sublet/data/sentences.csv")  # see workloads/spacy/DATA-NOTICE
SPLITS = ("train", "dev", "test")


@dataclass(frozen=True)
class Row:
    text: str
    label: str
    split: str


def prepare(data: Path, nlp: Language, temporary: Path) -> dict[str, Path]:
    """Return a .spacy file for `train`, for `dev` and, if there are texts for it, for `test`."""
    folder = data if data.is_dir() else _convert(data, nlp, temporary)
    files = {split: path for split in SPLITS if (path := folder / f"{split}.spacy").exists()}
    if missing := [f"{split}.spacy" for split in ("train", "dev") if split not in files]:
        raise WorkloadError(f"{data} has no {' and no '.join(missing)}. `spacy convert` makes such files.")
    for path in files.values():
        check(path)
    return files


def check(path: Path) -> None:
    """Check a corpus now. spaCy only warns about a missing file, and a damaged one would fail during training."""
    try:
        documents = sum(len(DocBin().from_disk(file)) for file in (path.rglob("*.spacy") if path.is_dir() else [path]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise WorkloadError(f"cannot read {path} as spaCy documents: {error}") from error
    if not documents:
        raise WorkloadError(f"{path} has no documents")


def read_rows(path: Path) -> list[Row]:
    try:
        rows = [_row(record, f"line {number} of {path}") for number, record in _records(path)]
    except UnicodeError as error:
        raise WorkloadError(f"cannot read {path}: it is not UTF-8 text") from error
    except (OSError, csv.Error) as error:
        raise WorkloadError(f"cannot read {path}: {error}") from error
    if len(labels := {row.label for row in rows}) < 2:
        raise WorkloadError(f"a classifier needs at least two labels, and {path} has {len(labels)}")
    for split in "train", "dev":
        if not any(row.split == split for row in rows):
            raise WorkloadError(f"{path} leaves no texts for {split!r}. Add more, or give each a 'split'.")
    return rows


def _convert(path: Path, nlp: Language, folder: Path) -> Path:
    rows = read_rows(path)
    labels = sorted({row.label for row in rows})
    bins: dict[str, DocBin] = {}
    for row in rows:
        document = nlp.make_doc(row.text)
        document.cats = {label: float(label == row.label) for label in labels}
        bins.setdefault(row.split, DocBin()).add(document)
    for split, documents in bins.items():
        documents.to_disk(folder / f"{split}.spacy")
    return folder


def _records(path: Path) -> Iterator[tuple[int, object]]:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise WorkloadError(f"cannot read {path}: give a .csv or .jsonl file, or a folder of .spacy files")
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix.lower() == ".csv":
            csv.field_size_limit(2**31 - 1)
            table = csv.DictReader(file, strict=True)
            table.fieldnames = [name.strip().lower() for name in table.fieldnames or ()]
            for record in table:
                if None in record:
                    raise WorkloadError(f"line {table.line_num} of {path} has too many cells. Quote text with commas.")
                if any(record.values()):
                    yield table.line_num, record
        else:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        yield number, json.loads(line)
                except ValueError as error:
                    raise WorkloadError(f"line {number} of {path} is not JSON") from error


def _row(record: object, where: str) -> Row:
    fields = record if isinstance(record, dict) else {}
    text, label = fields.get("text"), fields.get("label")
    if not isinstance(text, str) or not text.strip() or not isinstance(label, str | int) or not str(label).strip():
        raise WorkloadError(f"{where} needs a 'text' and a 'label'")
    # Split by content, so that a text stays in its split as the file grows, together with its duplicates.
    by_content = {0: "test", 1: "test", 2: "dev"}.get(zlib.crc32(text.encode()) % 10, "train")
    split = fields.get("split") or by_content
    if split not in SPLITS:
        raise WorkloadError(f"{where} has the split {split!r}, which is none of {', '.join(SPLITS)}")
    return Row(text, str(label).strip(), split)
