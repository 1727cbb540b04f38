"""Pack `sublet.kernel` and cloudpickle into one Python expression that an unmodified kernel can evaluate.

Every .py file at the top of `sublet.kernel` is sent. Subfolders are not.
"""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files


@cache
def _program() -> tuple[str, str]:
    sources = {
        f"_sublet.{file.name.removesuffix('.py')}".removesuffix(".__init__"): file.read_text("utf-8")
        for file in files("sublet.kernel").iterdir()
        if file.name.endswith(".py")
    }
    sources["_sublet_cloudpickle"] = (files("cloudpickle") / "cloudpickle.py").read_text("utf-8")
    bootstrap = sources.pop("_sublet.bootstrap")
    return bootstrap, base64.b64encode(zlib.compress(json.dumps(sources).encode())).decode()


@cache
def version() -> str:
    """Return a digest of the magic's source, so that an upgrade of Sublet replaces the magic in running notebooks."""
    return hashlib.sha256((files("sublet.kernel") / "magic.py").read_bytes()).hexdigest()[:12]


def expression(function: str, arguments: Mapping[str, object]) -> str:
    """Return an expression that calls `function`, which is "module.name" within `sublet.kernel`.

    The arguments are sent as base64-encoded JSON, so a user's text can never become code.
    """
    bootstrap, sources = _program()
    call = base64.b64encode(json.dumps([*function.split("."), arguments]).encode()).decode()
    run = f'__import__("builtins").exec({bootstrap!r}, scope) or scope["main"]("{sources}", "{call}")'
    return f'(lambda scope: {run})({{"__name__": "_sublet"}})'
