"""Reads YAML and JSON as kubectl and Helm do, in time and memory that are linear in the size of the text.

Their YAML dialect differs from PyYAML's. It has no dates and no base-60 numbers, and `y`, `n` and `1e3` are not
strings. A key is always the text that was written, so a user can be called `no` or `2024-17-03`. The result holds only
JSON types.

Only PyYAML's parser is used, because its loaders recurse and put no limit on what aliases expand to.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from sublet.files import MIB, too_large

MAX_BYTES = 16 * MIB
MAX_VALUES = 1_000_000
MAX_DEPTH = 100
MAX_KEY_LENGTH = 1024  # Every error about a value repeats the keys above it.
_MAX_TAG_DIRECTIVES = 100  # The parser takes quadratic time in their number.

Path = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((None, "~ null"), (True, "y yes true on"), (False, "n no false off"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_TAGGED_TYPES = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}
_TEXT_TAGS = ("!", *(_TAG + kind for kind in ("str", "binary", "timestamp", "merge", "value")))
_INTEGER = re.compile(r"[-+]?(0b[01]{1,63}|0o?[0-7]{1,21}|0x[0-9a-fA-F]{1,16}|[1-9][0-9]{0,18})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]++)?")
_JSON_ESCAPE = re.compile(r"\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}")


class BadYaml(ValueError):
    """The text cannot be read. The message never quotes the text, which may hold credentials."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line, self.problem = line, problem


@dataclass(slots=True)
class _Node:
    value: Any
    line: int
    children: Any = None
    """The line and the node of each child: a list for a sequence, and a dict by key for a mapping."""
    values: int = 1
    characters: int = 0
    depth: int = 0
    """`values`, `characters` and `depth` include what aliases expand to."""


@dataclass
class Document:
    _root: _Node
    repeated: list[Path] = field(default_factory=list)
    """The keys that are set twice. The last value is the one that is kept."""

    @property
    def value(self) -> Any:
        """The document's value. An alias is the same object as its anchor, so copy a part before changing it."""
        return self._root.value

    def line_of(self, path: Path) -> int:
        """Returns the line of a field. For a missing field, returns the line of its nearest ancestor that exists."""
        line, node = self._root.line, self._root
        for step in path:
            try:
                line, node = node.children[step]
            except (LookupError, TypeError):
                break
        return line


def load_yaml(content: str | bytes, *, max_bytes: int = MAX_BYTES, max_values: int = MAX_VALUES) -> Any:
    """Returns the value of the only document, or None if it is empty. Raises only BadYaml."""
    documents = read_documents(content, max_bytes=max_bytes, max_values=max_values)
    first = next(documents, None)
    if second := next(documents, None):
        raise BadYaml(second.line_of(()), "there must be only one document; remove the --- before this line")
    return first.value if first else None


def read_documents(
    content: str | bytes, *, max_bytes: int = MAX_BYTES, max_values: int = MAX_VALUES
) -> Iterator[Document]:
    """Yields the documents that are not empty, and raises BadYaml at the first error.

    The limits apply to all documents together.
    """
    if len(content) > max_bytes:
        raise BadYaml(1, too_large(max_bytes))
    try:
        text = content if isinstance(content, str) else content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise BadYaml(error.object[: error.start].count(b"\n") + 1, f"not UTF-8 text: {error.reason}") from None
    if text.count("%TAG") > _MAX_TAG_DIRECTIVES:
        raise BadYaml(1, f"it has more than {_MAX_TAG_DIRECTIVES} %TAG directives")
    encoded = _json_as_yaml(text).encode(errors="surrogatepass")
    try:
        events = yaml.parse(encoded, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        yield from _Builder(events, max_bytes, max_values).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        tabbed = re.match(rb" *\t", b"".join(encoded.splitlines()[line - 1 : line]))
        raise BadYaml(line, f"not valid YAML: {'indent with spaces, not tabs' if tabbed else error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise BadYaml(encoded[: error.position].count(b"\n") + 1, f"not text: {error.reason}") from None
    except UnicodeError:
        raise BadYaml(1, "not valid YAML: a tag is not UTF-8") from None


def _json_as_yaml(text: str) -> str:
    """Makes JSON valid YAML. JSON may be indented with tabs, and writes an emoji as a pair of escapes."""
    if not re.match(r'\ufeff?\s*+\{\s*+"', text):
        return text

    def joined(escape: re.Match[str]) -> str:
        return escape[0] if len(escape[0]) == 2 else json.loads(f'"{escape[0]}"')

    return _JSON_ESCAPE.sub(joined, text.replace("\t", " "))


class _Builder:
    """Turns the parser's events into values, and stops at the first event that exceeds a limit."""

    def __init__(self, events: Iterator[Any], max_characters: int, max_values: int) -> None:
        self._events, self._max_characters, self._max_values = events, max_characters, max_values
        self._characters = self._values = 0
        self._anchors: dict[str, _Node | None] = {}
        """The anchors of the current document. An anchor maps to None while its value is still being read."""
        self._path: list[str | int] = []
        self._repeated: list[Path] = []

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors, self._repeated = {}, []
                if (root := self._node(next(self._events))).value is not None:
                    yield Document(root, self._repeated)

    def _node(self, event: Any) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            node = self._aliased(event)
            self._count(line, node.values, node.characters, node.depth)
            return node
        if isinstance(event, yaml.ScalarEvent):
            self._count(line, 1, len(event.value), 0)
            node = _Node(_scalar(event), line, characters=len(event.value))
        else:
            if event.tag not in (None, "!", f"{_TAG}map", f"{_TAG}seq"):
                raise BadYaml(line, "a list or a mapping cannot have a tag")
            if event.anchor:
                self._anchors[event.anchor] = None
            values, characters = self._values, self._characters
            self._count(line, 1, 0, 1)
            node = self._list(line) if isinstance(event, yaml.SequenceStartEvent) else self._mapping(line)
            node.values, node.characters = self._values - values, self._characters - characters
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _child(self, parent: _Node, step: str | int, event: Any) -> _Node:
        self._path.append(step)
        child = self._node(event)
        self._path.pop()
        parent.depth = max(parent.depth, child.depth + 1)
        return child

    def _list(self, line: int) -> _Node:
        node = _Node([], line, [], depth=1)
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            child = self._child(node, len(node.value), event)
            node.children.append((event.start_mark.line + 1, child))
            node.value.append(child.value)
        return node

    def _mapping(self, line: int) -> _Node:
        node, merged = _Node(None, line, {}, depth=1), {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key, key_line = self._key(event), event.start_mark.line + 1
            child = self._child(node, key, next(self._events))
            if key == "<<" and not getattr(event, "style", None):
                sources = [each for _, each in child.children] if isinstance(child.value, list) else [child]
                for source in reversed(sources):
                    if not isinstance(source.value, dict):
                        raise BadYaml(key_line, "<< can merge only a mapping, or a list of them")
                    merged.update(source.children)
            else:
                if key in node.children:
                    self._repeated.append((*self._path, key))
                node.children[key] = key_line, child
        node.children = merged | node.children
        node.value = {key: child.value for key, (_, child) in node.children.items()}
        return node

    def _key(self, event: Any) -> str:
        line = event.start_mark.line + 1
        key = self._aliased(event).value if isinstance(event, yaml.AliasEvent) else getattr(event, "value", None)
        if not isinstance(key, str):
            raise BadYaml(line, "a field's name must be text; is this an unfilled template?")
        if len(key) > MAX_KEY_LENGTH:
            raise BadYaml(line, f"a field's name can have at most {MAX_KEY_LENGTH:,} characters")
        if isinstance(event, yaml.ScalarEvent) and event.anchor:
            self._anchors[event.anchor] = _Node(key, line, characters=len(key))
        self._count(line, 0, len(key), 0)
        return key

    def _aliased(self, event: Any) -> _Node:
        if node := self._anchors.get(event.anchor):
            return node
        problem = "a value refers to itself" if event.anchor in self._anchors else "an alias has no anchor before it"
        raise BadYaml(event.start_mark.line + 1, problem)

    def _count(self, line: int, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        if len(self._path) + depth > MAX_DEPTH:
            raise BadYaml(line, f"it is nested more than {MAX_DEPTH} levels deep")
        if self._values > self._max_values:
            raise BadYaml(line, f"it has more than {self._max_values:,} values, counting what aliases expand to")
        if self._characters > self._max_characters:
            raise BadYaml(line, f"{too_large(self._max_characters)}, counting what aliases expand to")


def _scalar(event: Any) -> Any:
    if event.tag in _TEXT_TAGS or (event.tag is None and event.style):
        return event.value
    value = _WORDS[event.value] if event.value in _WORDS else _number_or_text(event.value)
    if event.tag and type(value) not in _TAGGED_TYPES.get(event.tag.removeprefix(_TAG), ()):
        raise BadYaml(event.start_mark.line + 1, "the value is not of the type that its tag names")
    return value


def _number_or_text(text: str) -> int | float | str:
    """Parses a plain scalar as Go does.

    An integer has 64 bits, a larger number is a float, and one that overflows a float is text.
    """
    if text[0] not in "+-.0123456789":
        return text
    digits, number = text.replace("_", ""), math.inf
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.match("[-+]?0[0-7]", digits) else 0)
    elif _FLOAT.fullmatch(digits):
        number = float(digits)
    if math.isinf(number):
        return text
    return int(number) if -(2**63) <= number < 2**63 and number == int(number) else float(number)
