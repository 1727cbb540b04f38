"""Unpack the other files of this package inside a kernel, call one function, and then remove the imported modules."""

from __future__ import annotations

import base64
import importlib
import importlib.util
import json
import sys
import warnings
import zlib
from typing import Any

PACKAGE = "_sublet"


class Result:
    """A result that IPython sends as JSON in the execute reply, where no rate limit or text formatter applies."""

    def __init__(self, value: dict[str, Any]) -> None:
        self.value = value

    def _repr_json_(self) -> dict[str, Any]:
        return self.value


class Importer:
    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self.sources:
            return None
        return importlib.util.spec_from_loader(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        exec(compile(self.sources[module.__name__], module.__name__, "exec", dont_inherit=True), vars(module))

    def get_source(self, name: str) -> str:
        return self.sources[name]


def main(packed_sources: str, packed_call: str) -> Result:
    if sys.hexversion < 0x03090000:
        version = sys.version.split()[0]
        return Result({"error": f"Python {version} is not supported; use an image with Python 3.9 or later"})
    importer = Importer(json.loads(zlib.decompress(base64.b64decode(packed_sources))))
    module, function, arguments = json.loads(base64.b64decode(packed_call))
    sys.meta_path.insert(0, importer)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return Result({"result": getattr(importlib.import_module(f"{PACKAGE}.{module}"), function)(**arguments)})
    except BaseException as error:  # This includes KeyboardInterrupt, when the user interrupts the kernel.
        return Result({"error": f"{type(error).__name__}: {error}"[:300]})
    finally:
        sys.meta_path.remove(importer)
        for name in importer.sources:
            sys.modules.pop(name, None)
