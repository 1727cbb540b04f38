"""Settings that a comparison of modules cannot see or set, because they live in C or need a call to take effect."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

from .process import Loading, imported
from .recipe import Recipe


class _Setting(NamedTuple):
    module: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    only_if_untouched: bool
    promised: bool
    early: bool


_settings: dict[str, _Setting] = {}


def setting(
    module: str,
    name: str,
    read: Callable[[Any], Any],
    write: Callable[[Any, Any], object],
    *,
    only_if_untouched: bool = False,
    promised: bool = True,
    early: bool = False,
) -> None:
    """Register a setting that is saved if `module` is imported. Both functions are given that module.

    `read` returns None if there is nothing to save. A setting that is not `promised` never blocks a loan. An `early`
    one affects how objects are built, and so is applied before any variable is loaded.
    """
    _settings[f"{module}.{name}"] = _Setting(module, read, write, only_if_untouched, promised, early)


def switch(module: str, getter: str, setter: str) -> None:
    """Register a setting that two of the module's functions get and set."""

    def write(library: Any, value: Any) -> None:
        if getattr(library, getter)() != value:
            getattr(library, setter)(value)

    setting(module, setter, lambda library: getattr(library, getter)(), write, early=True)


def attribute(module: str, path: str) -> None:
    """Register a setting that is a property, such as `backends.cudnn.benchmark`."""
    *outer, name = path.split(".")

    def holder(library: Any) -> Any:
        return functools.reduce(getattr, outer, library)

    def write(library: Any, value: Any) -> None:
        if getattr(holder(library), name) != value:
            setattr(holder(library), name, value)

    setting(module, path, lambda library: getattr(holder(library), name), write, early=True)


def current(early: bool) -> Iterator[tuple[str, Recipe, bool]]:
    """Yield each setting's name, the call that applies its present value, and whether it is promised."""
    for name, each in _settings.items():
        if each.early == early and sys.modules.get(each.module) is not None:
            # This release of the library lacks the setting, or has replaced it by another.
            with contextlib.suppress(AttributeError, TypeError, ImportError, RuntimeError):
                if (value := each.read(sys.modules[each.module])) is not None:
                    yield name, Recipe(_apply, name, value), each.promised


def _apply(name: str, value: Any) -> None:
    each = _settings[name]
    if Loading.untouched or not each.only_if_untouched:
        each.write(imported(each.module), value)
