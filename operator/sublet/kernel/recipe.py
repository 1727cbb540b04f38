"""A recipe says how to build one object again: the call that makes it, and the calls that then fill it."""

from __future__ import annotations

from typing import Any, Callable, TypeVar

from .anatomy import ATOMS, layout_of

F = TypeVar("F", bound=Callable[..., Any])

# When a step runs.
NOW = 0  # As soon as its arguments are built.
LATE = 1  # Once everything else in the same variable is built.
IF_POSSIBLE = 2  # As late as that, and only if its arguments can be saved.

_LONG_TEXT = 512

_adapters: dict[str, Callable[[Any], Recipe | None]] = {}
_describers: dict[str, Callable[[Any], object]] = {}


class Recipe:
    """`make(*args)` returns the object. The arguments are saved in turn, and may be recipes or blocks."""

    __slots__ = ("args", "make", "note", "steps", "unchecked", "uses_own_pickling")

    def __init__(self, make: Any, *args: Any) -> None:
        self.make = make
        self.args = args
        self.steps: list[tuple[Any, tuple[Any, ...], int]] = []
        self.note = ""
        """How the object will differ, if that is harmless enough that the user is only told."""
        self.unchecked: Any = ()
        """The attributes that are expected to differ, or True if the object is not compared at all."""
        self.uses_own_pickling = False

    def then(self, function: Any, *args: Any, when: int = NOW) -> Recipe:
        """Add the call `function(obj, *args)`."""
        self.steps.append((function, args, when))
        return self

    def trusted(self) -> Recipe:
        """Do not compare the result with the original, because it is found by name or is of another class."""
        self.unchecked = True
        return self


class Unsavable(Exception):
    """An object has no recipe. The message says what it is, as in "a socket"."""

    harmless = False


class Transient(Unsavable):
    """The object cannot outlive its process, and holds no data."""

    harmless = True


class OnlyCopy(Unsavable):
    """The object holds data that exists nowhere else, so it is never taken for a harmless leftover."""


def adapter(*class_names: str) -> Callable[[F], F]:
    """Register a function that returns the recipe for instances of these classes, or None for the general one.

    Classes are given by name, so that no library has to be imported.
    """

    def register(function: F) -> F:
        _adapters.update(dict.fromkeys(class_names, function))
        return function

    return register


def describer(*class_names: str) -> Callable[[F], F]:
    """Register a function that describes what such an instance holds in C. The loaded one must have the same `repr`."""

    def register(function: F) -> F:
        _describers.update(dict.fromkeys(class_names, function))
        return function

    return register


def adapter_for(kind: Any) -> Callable[[Any], Recipe | None] | None:
    return next(filter(None, map(_adapters.get, layout_of(kind).ancestry)), None)


def describer_for(kind: Any) -> Callable[[Any], object] | None:
    return next(filter(None, map(_describers.get, layout_of(kind).ancestry)), None)


def is_inline(value: object) -> bool:
    """Return whether a value is written where it is used, instead of getting a number."""
    kind = type(value)
    return kind in ATOMS and not (kind in (str, bytes) and len(value) > _LONG_TEXT)  # type: ignore[arg-type]


def same(value: Any) -> Any:
    return value


def pack(*items: Any) -> tuple[Any, ...]:
    return items


def call_method(obj: Any, name: str, *args: Any) -> Any:
    return getattr(obj, name)(*args)


def call_with(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return function(*args, **options)
