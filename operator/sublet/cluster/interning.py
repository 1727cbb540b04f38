"""Lets cached objects share their equal parts. A cluster's pods are mostly copies of a few templates."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

_REMEMBERED = 4096
# An entry outlives the objects that use it, so huge parts are not interned.
_MAX_KEY_LENGTH = 16_384
_parts: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.RLock()  # The webhook parses pods on a thread of its own.


def shared(key: Hashable, make: Callable[[], T]) -> T:
    """Returns the value that was recently made for this key, or makes one. Callers must never mutate it."""
    texts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(text, str) and len(text) > _MAX_KEY_LENGTH for text in texts):
        return make()
    with _lock:
        if key in _parts:
            _parts.move_to_end(key)
        else:
            _parts[key] = make()
            if len(_parts) > _REMEMBERED:
                _parts.popitem(last=False)
        part: T = _parts[key]
    return part
