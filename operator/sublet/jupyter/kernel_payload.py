"""Pack `sublet.kernel` into one Python expression that an unmodified kernel can evaluate."""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sublet import kernel


@cache
def _program() -> tuple[str, str]:
    folder = Path(kernel.__file__).parent
    sources = {
        ".".join(file.relative_to(folder).with_suffix("").parts): file.read_text("utf-8")
        for file in sorted(folder.rglob("*.py"))
    }
    return sources["bootstrap"], base64.b64encode(zlib.compress(json.dumps(sources).encode())).decode()


@cache
def version() -> str:
    """Return a digest of the package, so that an upgrade of Sublet replaces the magic in running notebooks."""
    return hashlib.sha256(_program()[1].encode()).hexdigest()[:12]


def expression(function: str, arguments: Mapping[str, object]) -> str:
    """Return an expression that calls `function`, which is "module.name" within `sublet.kernel`.

    The arguments are sent as base64-encoded JSON, so a user's text can never become code.
    """
    bootstrap, sources = _program()
    call = base64.b64encode(json.dumps([function, arguments]).encode()).decode()
    run = f'__import__("builtins").exec({bootstrap!r}, scope) or scope.update(PACKED="{sources}")'
    return f'(lambda scope: {run} or scope["main"]("{call}"))({{"__name__": "_sublet"}})'
