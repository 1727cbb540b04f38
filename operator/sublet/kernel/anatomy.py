"""Look inside objects, and change them, without running any of their own code.

Properties, `__getattr__`, `__setattr__`, `__iter__` and `__eq__` can hide state, change it or raise, so everything
here goes through the methods of built-in types.
"""

from __future__ import annotations

import collections
import contextlib
import copyreg
import ctypes
import functools
import itertools
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
SCALARS = (int, float, complex, str, bytes)
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
SEQUENCES = (list, collections.deque, tuple)
SETS = (set, frozenset)
COLLECTIONS = frozenset({*MAPPINGS, *SEQUENCES, *SETS})
_TRANSPARENT = frozenset({object, types.SimpleNamespace, *SCALARS, *COLLECTIONS})
_PICKLING_HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_HEAP_TYPE = 1 << 9
_STANDARD_LIBRARY = os.path.join(sysconfig.get_paths()["stdlib"], "")

# These reach an object's real dictionary even if its class overrides `__dict__`.
_get_dict = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)
_set_dict = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericSetDict", ctypes.pythonapi)
)


class Layout(NamedTuple):
    """How the instances of one class hold their state."""

    kind: Any
    name: str
    native: Any
    """The nearest base class that is written in C."""
    transparent: bool
    """Whether Python can see all of an instance's state."""
    has_dict: bool
    slots: dict[str, Any]
    own_pickling: bool
    ancestry: tuple[str, ...]
    """The full names of the class and its bases."""


_layouts: dict[int, Layout] = {}


def layout_of(kind: Any) -> Layout:
    try:
        return _layouts[id(kind)]
    except KeyError:
        pass
    native = kind
    while written_in_python(native):
        native = native.__base__
    written = [base for base in kind.__mro__ if base not in native.__mro__]
    slots = {
        name: value
        for base in reversed(written)
        for name, value in class_dict(base).items()
        if type(value) is types.MemberDescriptorType and value.__objclass__ is base and name == value.__name__
    }
    hooked = any(hook in class_dict(base) for base in written for hook in _PICKLING_HOOKS)
    registered = any(kind is other for other in copyreg.dispatch_table) and kind is not native
    ancestry = tuple(map(class_name, kind.__mro__))
    transparent = type(native) is type and native in _TRANSPARENT
    layout = Layout(
        kind, ancestry[0], native, transparent, kind.__dictoffset__ != 0, slots, hooked or registered, ancestry
    )
    _layouts[id(kind)] = layout
    return layout


def class_dict(kind: Any) -> Any:
    return vars(type)["__dict__"].__get__(kind) or {}  # In Python 3.9, a C class that is still unused has none.


def class_name(kind: Any) -> str:
    module = class_dict(kind).get("__module__") if kind.__flags__ & _HEAP_TYPE else kind.__module__
    return f"{module if isinstance(module, str) else ''}.{kind.__qualname__}"


def written_in_python(kind: Any) -> bool:
    """Return whether a class statement could have made this class, so that it adds no state that only C can see."""
    if not kind.__flags__ & _HEAP_TYPE:
        return False
    members = 0
    for name, value in class_dict(kind).items():
        if type(value) in _C_METHODS and value.__objclass__ is kind:
            return False
        if name == "__new__" and type(value) is types.BuiltinFunctionType and value.__self__ is kind:
            return False
        members += type(value) is types.MemberDescriptorType and "__slots__" in class_dict(kind)
    # The two further words are for a dictionary and for weak references.
    return bool(kind.__basicsize__ - kind.__base__.__basicsize__ <= 8 * (members + 2))


def is_class(obj: object) -> bool:
    return issubclass(type(obj), type)


def is_module(obj: object) -> bool:
    return issubclass(type(obj), types.ModuleType)


def instance_dict(obj: object) -> dict[Any, Any]:
    found: dict[Any, Any] = _get_dict(ctypes.py_object(obj), None)
    return found


def replace_dict(obj: object, state: dict[Any, Any]) -> None:
    for base in type(obj).__mro__:
        # In Python 3.13 only this descriptor makes the object stop using the values that it holds inline.
        if type(descriptor := class_dict(base).get("__dict__")) is types.GetSetDescriptorType:
            descriptor.__set__(obj, state)
            return
    _set_dict(ctypes.py_object(obj), ctypes.py_object(state), None)


def attributes(obj: Any) -> dict[Any, Any]:
    """Return a copy of what an object, a class or a module holds in its dictionary and its slots."""
    layout = layout_of(type(obj))
    if is_class(obj):
        return dict(class_dict(obj))
    found = dict(dict.items(instance_dict(obj))) if layout.has_dict else {}
    for name, slot in layout.slots.items():
        with contextlib.suppress(AttributeError):
            found[name] = slot.__get__(obj)
    return found


def set_attributes(obj: Any, *names_and_values: Any) -> None:
    layout = layout_of(type(obj))
    if is_class(obj):
        for name, value in pairs(names_and_values):
            layout.native.__setattr__(obj, name, value)
        return
    state = instance_dict(obj) if layout.has_dict else {}
    for name, value in pairs(names_and_values):
        if name in layout.slots:
            layout.slots[name].__set__(obj, value)
        else:
            dict.__setitem__(state, sys.intern(name) if type(name) is str else name, value)


def delete_attribute(obj: Any, name: str) -> None:
    layout = layout_of(type(obj))
    with contextlib.suppress(AttributeError, KeyError):
        if is_class(obj):
            layout.native.__delattr__(obj, name)
        elif name in layout.slots:
            layout.slots[name].__delete__(obj)
        else:
            del instance_dict(obj)[name]


def batches(obj: Any, size: int) -> Iterator[list[Any]]:
    """Yield a collection's items, `size` at a time. A mapping's keys and values alternate."""
    native = layout_of(type(obj)).native
    keys = native.__iter__(obj)
    while batch := list(itertools.islice(keys, size)):
        if native in MAPPINGS:
            # An iterator of items would keep one of them alive, which `plain_data` would take for a second owner.
            batch = [each for key in batch for each in (key, dict.__getitem__(obj, key))]
        yield batch


def items(obj: Any) -> list[Any]:
    return next(batches(obj, sys.maxsize), [])


def add_items(obj: Any, *added: Any) -> None:
    native = layout_of(type(obj)).native
    if native is collections.OrderedDict:
        for key, value in pairs(added):
            native.__setitem__(obj, key, value)
    elif native in MAPPINGS:
        dict.update(obj, pairs(added))
    elif native is set:
        set.update(obj, added)
    else:
        native.extend(obj, added)


def clear_items(obj: Any) -> None:
    layout_of(type(obj)).native.clear(obj)


def pairs(alternating: Any) -> Iterator[tuple[Any, Any]]:
    return zip(alternating[::2], alternating[1::2])


def flat(entries: Iterable[tuple[Any, Any]]) -> Iterator[Any]:
    return itertools.chain.from_iterable(entries)


@functools.cache
def is_library_file(path: str) -> bool:
    return path.startswith((_STANDARD_LIBRARY, "<frozen ")) or "/site-packages/" in path or "/dist-packages/" in path


def is_users_module(name: object) -> bool:
    """Return whether a module is the notebook, or Python code that is neither installed nor part of Python."""
    # Libraries give the modules that they generate, as TensorFlow's AutoGraph does, names with underscores.
    module = sys.modules.get(name) if isinstance(name, str) and not name.startswith(("__", "_remote_module")) else None
    path = instance_dict(module).get("__file__") if is_module(module) else None
    return name == "__main__" or (isinstance(path, str) and path.endswith(".py") and not is_library_file(path))


def is_users_class(kind: Any) -> bool:
    return is_users_module(class_dict(kind).get("__module__"))
