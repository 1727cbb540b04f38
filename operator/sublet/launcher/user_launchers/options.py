"""Parse a launcher's own options, which come before the training script, as argparse would."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Syntax:
    """A launcher's options. Names are written with underscores here, and also match options with hyphens."""

    switches: Collection[str]  # The options that take no value.
    # If the launcher accepts abbreviations, the options with a value that matter here.
    abbreviated: Collection[str] = ()
    short: Mapping[str, str] = field(default_factory=dict)

    def full_name(self, written: str) -> str:
        name = written.replace("-", "_")
        known = [*self.switches, *self.abbreviated] if self.abbreviated else []
        longer = [each for each in known if each.startswith(name)]
        return longer[0] if len(longer) == 1 else name


@dataclass(frozen=True)
class Options:
    values: Mapping[str, str]  # A switch has the value "1".
    script: str  # The first word after the options, or "".

    @property
    def has_script(self) -> bool:
        """False for `--help`, and for a line that only looks like a launch, such as `ds = load()` in Python."""
        return re.match(r"[\w./~$]", self.script) is not None


def parse(arguments: Sequence[str], syntax: Syntax) -> Options:
    values: dict[str, str] = {}
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--" or not argument.startswith("-"):
            return Options(values, next(remaining, "") if argument == "--" else argument)
        if argument.startswith("--"):
            written, equals, value = argument[2:].partition("=")
            name, attached = syntax.full_name(written), bool(equals)
        else:
            name, value = syntax.short.get(argument[1:2], argument[1:2]), argument[2:].lstrip("=")
            attached = bool(value)
        values[name] = "1" if name in syntax.switches else value if attached else next(remaining, "")
    return Options(values, "")


def is_known(value: str) -> bool:
    """Return False for a value that a shell or the kubelet has not expanded yet."""
    return "$" not in value


def number(value: str) -> int | None:
    return int(value) if re.fullmatch(r"-?[0-9]{1,9}", value.strip()) else None
