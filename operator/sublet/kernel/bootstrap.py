"""Unpack the other files of Sublet's kernel package, call one function, and then remove the imported modules."""

from __future__ import annotations

import base64
import importlib
import importlib.util
import json
import os  # noqa: F401  # `store` appends code to this file that uses it.
import sys
import zlib
from typing import Any

PACKED = ""  # The package's sources, as compressed JSON. Whoever runs this file sets it.


class Result:
    """A result that IPython sends as JSON in the execute reply, where no rate limit or text formatter applies."""

    def __init__(self, value: dict[str, Any]) -> None:
        self.value = value

    def _repr_json_(self) -> dict[str, Any]:
        return self.value


class Importer:
    def __init__(self, package: str) -> None:
        sources = json.loads(zlib.decompress(base64.b64decode(PACKED)))
        self._bootstrap = sources["bootstrap"]
        self._packages = {f"{package}.{name}"[: -len(".__init__")] for name in sources if name.endswith("__init__")}
        self.sources = {f"{package}.{name}".replace(".__init__", ""): source for name, source in sources.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self.sources:
            return None
        return importlib.util.spec_from_loader(name, self, is_package=name in self._packages)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self.sources[module.__name__], module.__name__, "exec", dont_inherit=True), vars(module))

    def get_source(self, name: str) -> str:
        return str(self.sources[name])

    @staticmethod
    def call(function: str, /, *args: Any) -> Any:
        """Let code that stays in the kernel, such as the magic, call the package again."""
        return call(function, *args)

    def program(self) -> str:
        """Return one Python file that holds the whole package, and defines `call`."""
        return f"{self._bootstrap}\n\nPACKED = {PACKED!r}\n"


def call(function: str, /, *args: Any, **options: Any) -> Any:
    """Call a function such as "saver.save". A call from within another call gets a package name of its own."""
    package = "_sublet"
    while package in sys.modules:
        package += "_"
    importer = Importer(package)
    module, _, name = function.rpartition(".")
    sys.meta_path.insert(0, importer)
    try:
        return getattr(importlib.import_module(f"{package}.{module}"), name)(*args, **options)
    finally:
        sys.meta_path.remove(importer)
        for each in importer.sources:
            sys.modules.pop(each, None)


def main(packed_call: str) -> Result:
    if sys.hexversion < 0x03090000:
        version = sys.version.split()[0]
        return Result({"error": f"Python {version} is not supported; use an image with Python 3.9 or later"})
    function, arguments = json.loads(base64.b64decode(packed_call))
    try:
        return Result({"result": call(function, **arguments)})
    except BaseException as error:  # This includes KeyboardInterrupt, when the user interrupts the kernel.
        return Result({"error": f"{type(error).__name__}: {error}"[:300]})
