"""Objects that take the place of others: of one that could not be saved, or of one whose GPU is lent."""

from __future__ import annotations

import weakref
from typing import Any, Callable

from .process import process_state
from .recipe import Recipe

_savers: dict[object, Callable[[Any, Any], Recipe]] = {}


def mark_stand_in(obj: Any, origin: Any) -> Any:
    """Record that `obj` stands in for another object, so that the next save writes it as that one.

    `origin` is the device's index for a CuPy array. Otherwise it is a word, or a tuple that begins with one.
    """
    origins, key = process_state().setdefault("homes", {}), id(obj)
    try:
        origins[key] = (origin, weakref.ref(obj, lambda _: origins.pop(key, None)))
    except TypeError:  # Keep such an object alive, or another could get its id.
        origins[key] = (origin, obj)
    return obj


def origin_of(obj: object) -> Any:
    return process_state().get("homes", {}).get(id(obj), (None,))[0]


def stand_in_ids() -> list[int]:
    return list(process_state().get("homes", ()))


def saves_stand_ins(word: object) -> Callable[[Callable[[Any, Any], Recipe]], Callable[[Any, Any], Recipe]]:
    """Register the function that returns the recipe for one kind of stand-in, given the object and its origin."""

    def register(function: Callable[[Any, Any], Recipe]) -> Callable[[Any, Any], Recipe]:
        _savers[word] = function
        return function

    return register


def for_stand_in(obj: object) -> Recipe | None:
    origin = origin_of(obj)
    if origin is None:
        return None
    word = int if isinstance(origin, int) else origin[0] if isinstance(origin, tuple) else origin
    return _savers[word](obj, origin).trusted()


class Missing:
    """A placeholder for a part of a variable that could not be saved. Any use of it says so."""

    def __init__(self, what: str) -> None:
        self.__what = what

    def __repr__(self) -> str:
        return f"<not kept when Sublet restarted this notebook: {self.__what}>"

    def _fail(self, *_: object, **__: object) -> Any:
        raise RuntimeError(f"this object was {repr(self)[1:-1]}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools probe objects for such names.
            raise AttributeError(name)
        self._fail()

    __call__ = __iter__ = __next__ = __getitem__ = __enter__ = _fail


def for_missing(what: str) -> Recipe:
    return Recipe(_missing, what).trusted()


def _missing(what: str) -> Any:
    return mark_stand_in(Missing(what), ("missing", what))


@saves_stand_ins("missing")
def _for_missing_again(_: object, origin: tuple[str, str]) -> Recipe:
    return for_missing(origin[1])
