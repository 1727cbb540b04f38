"""Parses and matches .gitignore files exactly as git does.

Git accepts every line, matches bytes and not characters, and lets a malformed pattern match nothing. The Python
libraries for this syntax differ from git on all three points, and their regular expressions take exponential time on a
pattern with many stars. Here each star takes the first match and never backtracks, which gives the same result.
"""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sublet.client.errors import BadInput
from sublet.files import MIB, read_file

MAX_BYTES = 4 * MIB
MAX_WILDCARD_PATTERNS = 10_000
MAX_WILDCARD_BYTES = 256 * 1024

_TOKEN = re.compile(rb"\\.|\*+|\[[!^]?+\]?+(?>(?:\[:[^\]]{0,32}:\]|\\.|[^\]\\])*)\]|.", re.DOTALL)
_MEMBER = re.compile(rb"\[:([^\]]{0,32}):\]|(\\.|.)(?:-(\\.|.))?", re.DOTALL)
_LOOSE_STARS = re.compile(rb"/?+([^*?\[\\]++)(?<!/)\*\*++/(.+)")
_CLASSES = {
    b"alnum": b"a-zA-Z0-9",
    b"alpha": b"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": b"0-9",
    b"graph": b"!-~",
    b"lower": b"a-z",
    b"print": b" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": b"A-Z",
    b"xdigit": b"0-9a-fA-F",
}
_NOTHING = b"(?!)"


def encoded(text: str) -> bytes:
    """Encodes a name in Unicode form NFC, because macOS may list accented names in a different form."""
    return unicodedata.normalize("NFC", text).encode(errors="surrogateescape")


def decoded(content: bytes) -> str:
    return content.decode("utf-8-sig", "surrogateescape")


def key_of(path: Path) -> bytes:
    """Returns the form in which paths are matched and compared."""
    return encoded(path.as_posix().rstrip("/"))


def escaped(name: str) -> str:
    """Returns the pattern that matches only this name."""
    return re.sub(r"[\\*?\[]| $", r"\\\g<0>", name)


class Glob:
    """A pattern with wildcards that is matched against a whole path."""

    def __init__(self, pattern: bytes, *, ignore_case: bool = False) -> None:
        self._pattern, self._ignore_case = pattern, ignore_case

    def matches(self, path: bytes) -> bool:
        return bool(self._regex.fullmatch(path))

    @cached_property
    def _regex(self) -> re.Pattern[bytes]:
        return re.compile(_translate(self._pattern), re.DOTALL | (re.IGNORECASE if self._ignore_case else 0))


@dataclass(frozen=True, slots=True)
class Rule:
    file: Path
    line: int
    negated: bool

    def __str__(self) -> str:
        return f"line {self.line} of {self.file}"


class IgnoreFile:
    """The rules of one ignore file, which apply to the paths under `folder`."""

    def __init__(self, file: Path, folder: Path, *, ignore_case: bool = False, forgiving: bool = False) -> None:
        """Reads the file, and raises OSError if that fails.

        With `forgiving`, slips that git would let match nothing, such as a leading ./ or spaces, are read as intended.
        """
        self._prefix_length = len(key_of(folder)) + 1
        self._ignore_case = ignore_case
        # Generated files can list many thousands of plain names, so those are looked up in a dict.
        self._plain: dict[tuple[bytes, bool, bool], Rule] = {}
        """Rules without wildcards, by the name, whether it is a whole path, and whether it matches only folders."""
        self._wild: list[tuple[bytes, bool, bool, Glob, Rule]] = []
        """Rules with wildcards. In place of the name is a substring of every match, which serves as a quick filter."""
        self._wild_bytes = 0
        self.named: list[Path] = []
        """The paths that a `!` line spells out in full."""
        for number, line in _lines(read_file(file, MAX_BYTES), forgiving):
            rule = Rule(file, number, line.startswith(b"!"))
            pattern = line.removeprefix(b"!")
            if forgiving and pattern.startswith(b"./"):
                pattern = pattern[1:]
            self._add(pattern, rule, folder)
            # Some versions of git let the first wildcard of logs**/a match any folders, or none.
            if not rule.negated and (found := _LOOSE_STARS.fullmatch(pattern)):
                self._add(b"/%b%b" % found.groups(), rule, folder)
                self._add(b"/%b*/**/%b" % found.groups(), rule, folder)

    def _add(self, pattern: bytes, rule: Rule, folder: Path) -> None:
        only_folders, pattern = pattern.endswith(b"/"), pattern.removesuffix(b"/")
        whole_path, pattern = b"/" in pattern, pattern.removeprefix(b"/")
        if not re.search(rb"[*?\[\\]", re.sub(rb"\\.", b"", pattern)):
            name = re.sub(rb"\\(.)", rb"\1", pattern)
            self._plain[self._folded(name), whole_path, only_folders] = rule
            if rule.negated and not only_folders and not {b"", b".", b".."} & set(name.split(b"/")):
                self.named.append(folder / decoded(name))
        elif len(self._wild) == MAX_WILDCARD_PATTERNS or self._wild_bytes + len(pattern) > MAX_WILDCARD_BYTES:
            limits = f"{MAX_WILDCARD_PATTERNS:,} patterns with wildcards, of {MAX_WILDCARD_BYTES // 1024} KiB in all"
            raise BadInput(f"{rule}: a file can have at most {limits}")
        else:
            self._wild_bytes += len(pattern)
            before, _, rest = pattern.partition(b"[")
            needed = max(re.split(rb"[*?/\\]", before + b"*" + rest.rpartition(b"]")[2]), key=len)
            glob = Glob(pattern, ignore_case=self._ignore_case)
            self._wild.append((self._folded(needed), whole_path, only_folders, glob, rule))

    def last_match(self, absolute: bytes, *, is_folder: bool) -> Rule | None:
        path = self._folded(absolute[self._prefix_length :])
        name = path.rpartition(b"/")[2]
        keys = ((text, whole, only) for text, whole in ((name, False), (path, True)) for only in {False, is_folder})
        plain = max(filter(None, map(self._plain.get, keys)), key=lambda rule: rule.line, default=None)
        for needed, whole_path, only_folders, glob, rule in reversed(self._wild):
            if needed in path and (is_folder or not only_folders) and glob.matches(path if whole_path else name):
                return plain if plain and plain.line > rule.line else rule
        return plain

    def _folded(self, text: bytes) -> bytes:
        return text.lower() if self._ignore_case else text


def _lines(content: bytes, forgiving: bool) -> Iterator[tuple[int, bytes]]:
    # PowerShell writes UTF-16. Git cannot read that, but the author still meant those files not to be shared.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16", "replace") if is_wide else decoded(content)
    for number, line in enumerate(text.splitlines() if forgiving else text.split("\n"), 1):
        line = line.removesuffix("\r").partition("\0")[0]
        bare = line.rstrip() if forgiving else line.rstrip(" ")
        if (len(bare) - len(bare.rstrip("\\"))) % 2:  # The first of the trailing spaces is escaped.
            bare = line[: len(bare) + 1]
        if (bare := bare.lstrip() if forgiving else bare) and not bare.startswith("#"):
            yield number, encoded(bare)


def _translate(pattern: bytes) -> bytes:
    names: list[list[bytes]] = [[]]
    for token in (found[0] for found in _TOKEN.finditer(pattern)):
        if token in (b"[", b"\\"):  # A bracket is not closed, or a backslash escapes nothing.
            return _NOTHING
        if token in (b"/", b"\\/"):
            names.append([])
        else:
            names[-1].append(token)
    # A path component that is just ** matches any number of folders. The runs of components between those must each
    # match contiguously.
    runs = [b""]
    for index, tokens in enumerate(names, 1):
        is_any, is_last = len(tokens) == 1 and tokens[0].startswith(b"**"), index == len(names)
        if is_any and not is_last:
            runs.append(b"")
        else:
            runs[-1] += b".+" if is_any else _translate_name(tokens) + (b"" if is_last else b"/")
    return _joined(runs, b"(?:[^/]*+/)*")


def _translate_name(tokens: list[bytes]) -> bytes:
    runs = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            runs.append(b"")
        elif token.startswith(b"["):
            runs[-1] += _translate_set(token[1:-1])
        else:
            runs[-1] += b"[^/]" if token == b"?" else re.escape(token[-1:])
    return b"(?>%b(?![^/]))" % _joined(runs, b"[^/]*")


def _joined(runs: list[bytes], gap: bytes) -> bytes:
    """Joins the runs with `gap` between each pair.

    A run in the middle can safely match as early as possible, so it is an atomic group that never backtracks.
    """
    middle = b"".join(b"(?>%b?%b)" % (gap, run) for run in runs[1:-1])
    return runs[0] + (middle + gap + runs[-1] if len(runs) > 1 else b"")


def _translate_set(body: bytes) -> bytes:
    negated, members = body.startswith((b"!", b"^")), []
    for found in _MEMBER.finditer(body, int(negated)):
        named, first, last = found.groups()
        if named is None:  # A range that runs backwards, such as a-Z, matches only its first character.
            members.append(b"\\x%02x-\\x%02x" % (first[-1], max(first[-1], (last or first)[-1])))
        elif named in _CLASSES:
            members.append(_CLASSES[named])
        else:
            return _NOTHING
    return b"(?!/)[%b%b]" % (b"^" * negated, b"".join(members))
