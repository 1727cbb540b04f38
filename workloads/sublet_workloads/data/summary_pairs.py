"""Texts with their summaries: the user's own, or 750 from ACLSum. See workloads/DATA-NOTICE."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sublet_workloads.common.output import WorkloadError

BUNDLED = Path("/opt/sublet/data/aclsum.jsonl")
FORMATS = 'a UTF-8 file with a JSON object {"text": ..., "summary": ...} on each line'
TEXT_WORDS, SUMMARY_WORDS = 80, 32  # Longer texts and summaries are truncated.
PAD, UNKNOWN, START, END = range(4)
_MARKS = ("<pad>", "<unknown>", "<start>", "<end>")


@dataclass(frozen=True)
class Pair:
    text: str
    summary: str

    @property
    def lead(self) -> str:
        """The text's first sentence, which is the baseline to beat. A line break also ends a sentence."""
        return re.split(r"(?<=[.!?])\s+(?=[A-Z])|\n", self.text.strip(), maxsplit=1)[0]


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:[-']\w+)*|[^\w\s]", text.lower())


class Vocabulary:
    """Token ids for the common words. A text's rare words get the ids after those, so that they can be copied."""

    def __init__(self, known: Sequence[str]) -> None:
        self.known = list(known)
        self._numbers = {word: number for number, word in enumerate(known)}

    @classmethod
    def of(cls, pairs: Iterable[Pair], size: int) -> "Vocabulary":
        """Build a vocabulary. Rare words are left out, which teaches the model to copy words that it does not know."""
        counts = Counter(word for pair in pairs for word in dict.fromkeys(words(f"{pair.text} {pair.summary}")))
        return cls([*_MARKS, *(word for word, count in counts.most_common(size) if count >= 5)])

    def __len__(self) -> int:
        return len(self.known)

    def encode(self, pairs: Sequence[Pair]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return the ids of the texts and of the summaries, padded to fixed lengths. Each summary ends with END."""
        texts = np.full((len(pairs), TEXT_WORDS), PAD, np.int32)
        summaries = np.full((len(pairs), SUMMARY_WORDS + 1), PAD, np.int32)
        for row, pair in enumerate(pairs):
            rare = {word: len(self) + index for index, word in enumerate(self._rare(pair.text))}
            text, summary = (
                [self._numbers.get(word) or rare.get(word, UNKNOWN) for word in words(part)[:limit]]
                for part, limit in ((pair.text, TEXT_WORDS), (pair.summary, SUMMARY_WORDS))
            )
            texts[row, : len(text)], summaries[row, : len(summary) + 1] = text, [*summary, END]
        return texts, summaries

    def decode(self, numbers: Iterable[int], text: str) -> str:
        spelling = self.known + self._rare(text)
        return re.sub(r" (?=[.,;:!?%)])|(?<=\() ", "", " ".join(spelling[n] for n in numbers if n not in (PAD, END)))

    def _rare(self, text: str) -> list[str]:
        return [word for word in dict.fromkeys(words(text)[:TEXT_WORDS]) if word not in self._numbers]


def load(path: Path) -> tuple[list[Pair], list[Pair]]:
    """Return the training set and the held-out set, which is every fifth pair."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            pairs = [_pair(line, number) for number, line in enumerate(file, start=1) if line.strip()]
        if len(pairs) < 5:
            raise ValueError(f"it holds {len(pairs)} pairs, and at least 5 are needed")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise WorkloadError(f"cannot read texts from {path}: {reason}. --data takes {FORMATS}.") from error
    return [pair for index, pair in enumerate(pairs) if index % 5 != 4], pairs[4::5]


def _pair(line: str, number: int) -> Pair:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {number} is not JSON ({error.msg})") from error
    for key in ("text", "summary"):
        if not isinstance(record, dict) or not isinstance(record.get(key), str) or not record[key].strip():
            raise ValueError(f'line {number} has no "{key}" with words in it')
    return Pair(record["text"], record["summary"])
