"""Reads the variables that a user gives with `--env` and `--env-file`."""

import io
import os
from pathlib import Path

from sublet.cli.errors import BAD_INPUT, fail
from sublet.files import MIB, read_file


def variables(options: list[str], files: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the variables that go in the job's spec, and those that go in a Secret."""
    plain, secret = {}, {name: value for file in files for name, value in _read(file).items()}
    for text in options:
        name, equals, value = text.partition("=")
        if not name or not (equals or name in os.environ):
            fail("--env: must be NAME=VALUE, or the name of a variable that is set here", BAD_INPUT)
        if equals:
            plain[name] = value
            secret.pop(name, None)
        else:
            secret[name] = os.environ[name]
            plain.pop(name, None)
    return plain, secret


def _read(file: str) -> dict[str, str]:
    """No error quotes a line, because it may hold a secret."""
    from dotenv.parser import parse_stream

    try:
        text = read_file(Path(file).expanduser(), MIB).decode("utf-8-sig")
    except (OSError, UnicodeError) as error:
        fail(f"--env-file: cannot read {file}: {getattr(error, 'strerror', 'it is not UTF-8 text')}", BAD_INPUT)
    found = {}
    for entry in parse_stream(io.StringIO(text, newline=None)):
        value = os.environ.get(entry.key) if entry.key and entry.value is None else entry.value
        if entry.error or (entry.key and value is None):
            written = entry.original.string
            line = entry.original.line + written[: len(written) - len(written.lstrip())].count("\n")
            fail(f"--env-file: line {line} of {file} is not NAME=VALUE, or a variable that is set here", BAD_INPUT)
        if entry.key and value is not None:
            found[entry.key] = value
    return found
