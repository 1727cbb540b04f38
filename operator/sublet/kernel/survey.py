"""List what modules hold: their globals, their classes' attributes, and the objects under those.

A newly started process makes this survey after it has imported the notebook's modules. `module_changes` compares the
kernel with it, to learn which objects a new kernel will already have, and what has changed in them.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import re
import sys
import threading
import types
import weakref
import zlib
from typing import Any

from .anatomy import (
    ATOMS,
    COLLECTIONS,
    MAPPINGS,
    SEQUENCES,
    attributes,
    class_dict,
    class_name,
    instance_dict,
    is_class,
    is_library_file,
    is_module,
    is_users_class,
    is_users_module,
    items,
    layout_of,
    pairs,
)
from .process import PACKAGE, shell
from .recipe import adapter_for, is_inline

# These run the kernel. A new kernel sets them up for itself, and `adapters.ipython` carries the user's settings.
_HOST_NAMES = """
    IPython ipykernel ipykernel_launcher jupyter_client jupyter_core comm zmq tornado debugpy _pydevd_bundle
    _pydev_bundle _pydev_runfiles _pydevd_frame_eval _pydevd_sys_monitoring pydev_ipython pydevd pydevd_file_utils
    pydevd_plugins pydevd_tracing pydevconsole jedi parso prompt_toolkit pygments stack_data executing asttokens
    pure_eval wcwidth pexpect ptyprocess nest_asyncio2 storemagic __main__ __mp_main__
"""
HOST = frozenset(_HOST_NAMES.split())
# The state of these modules mirrors the process, or their own C code. Only the user's code is carried into them.
_RUNTIME = re.compile(
    r"""(
        sys | os | posix | builtins | site | gc | signal | atexit | threading | _thread | asyncio | concurrent
      | selectors | multiprocess(ing)? | subprocess | tempfile | importlib\w* | _frozen_importlib\w* | zipimport
      | pkgutil | linecache | inspect | typing\w* | enum | abc | re | weakref | encodings | codecs | ctypes | cffi
      | platform | sysconfig | uuid | _strptime | getpass | warnings | _?(py)?decimal | traitlets | matplotlib_inline
      | ipywidgets | psutil | filelock | setuptools | pkg_resources | _distutils_hack | six | dill | cloudpickle
      | joblib | google\.protobuf | grpc | fsspec
      | sympy | mpmath | numba | llvmlite | triton | cupy\w* | cudf | rmm | sentry_sdk
      | torch\.(cuda|xpu|mps|distributed|jit|fx|library|profiler|_?ops|_library|_subclasses|_guards|_logging|_decomp
          |_refs|_prims\w*|_higher_order_ops|_export|_jit_internal|_C|_classes|_functorch|_dynamo|_inductor)
      | tensorflow | tensorboard | absl\.flags | jaxlib | jax\._src | matplotlib\.(_pylab_helpers|backends|font_manager)
    )(\.|$)(?!config$)""",
    re.VERBOSE,
)
_IMMUTABLE_TYPE = 1 << 8
_MAX_DEPTH = 8
_MAX_ITEMS = 20_000
_MAX_USERS_ITEMS = 200  # A longer collection in a user's module is saved whole, which is cheaper than comparing it.
_UNINTERESTING_NAMES = """
    __builtins__ __cached__ __loader__ __spec__ __path__ __file__ __package__ __doc__ __dict__ __weakref__ __module__
    __warningregistry__ __slotnames__ __annotations__ __annotations_cache__ __firstlineno__ _abc_impl
"""
_UNINTERESTING = frozenset(_UNINTERESTING_NAMES.split())
_WRAPPED = {
    staticmethod: "__func__",
    classmethod: "__func__",
    types.MethodType: "__func__",
    property: "fget",
    functools.partial: "func",
}
_NAMED = (
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType),
)
_LOCKS = ("_thread.lock", "_thread.RLock")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")
# These take the place of a signature.
OPAQUE = "found by other means"
IGNORED = "not looked at"
UNMATCHABLE = "saved whole"
LEAF = -1

# A module's name or an entry's label gives a plain value, or an object's signature and the index of its own entries.
Table = tuple[dict[str, int], list[dict[Any, Any]]]


@functools.cache
def is_runtime(module: str) -> bool:
    return bool(_RUNTIME.match(module)) and not is_users_module(module)


def surveyed_modules() -> dict[str, Any]:
    """Return the modules to survey, with the user's own last, so that a library's object is found in the library."""
    modules = {
        name: module
        for name, module in list(sys.modules.items())
        if is_module(module) and name.partition(".")[0] not in HOST and not name.startswith(("_sublet", PACKAGE))
    }
    return dict(sorted(modules.items(), key=lambda entry: is_users_module(entry[0])))


def host_objects() -> dict[str, Any]:
    """Return the objects that every kernel has, by a name that finds the new kernel's own."""
    ipython = shell()
    streams = ("stdin", "stdout", "stderr", "__stdin__", "__stdout__", "__stderr__")
    found = {f"sys.{name}": getattr(sys, name) for name in streams}
    found.update({"shell": ipython, "namespace": ipython.user_ns, "__main__": sys.modules["__main__"]})
    for name in ("kernel", "display_pub", "displayhook", "display_formatter", "events", "magics_manager", "config"):
        found[f"shell.{name}"] = getattr(ipython, name, None)
    return found


def members(obj: Any, users: bool) -> dict[Any, Any]:
    """Return what an object holds. A label is an attribute's name, an index, or a tuple that begins with a word."""
    layout = layout_of(type(obj))
    native = layout.native
    if is_class(obj) and obj.__flags__ & _IMMUTABLE_TYPE:
        return {}
    found = attributes(obj)
    for name in _UNINTERESTING.intersection(found):
        del found[name]
    if native is types.FunctionType:
        if users:
            found.update(_function_members(obj))
        else:
            found.pop("__wrapped__", None)
    elif native is threading.local:
        found = {("local", name): value for name, value in native.__getattribute__(obj, "__dict__").items()}
    elif native is contextvars.ContextVar:
        with contextlib.suppress(LookupError):
            found["context",] = obj.get()
    elif type(native) is type and native in COLLECTIONS and layout.native.__len__(obj) <= _MAX_ITEMS:
        if native in SEQUENCES:
            found.update(enumerate(items(obj)))
        else:
            entries = pairs(items(obj)) if native in MAPPINGS else ((each, each) for each in items(obj))
            found.update((label, value) for key, value in entries if (label := label_of(key)))
    return found


def _function_members(function: Any) -> dict[Any, Any]:
    found = {("field", name): getattr(function, name) for name in ("__defaults__", "__kwdefaults__")}
    for index, cell in enumerate(function.__closure__ or ()):
        with contextlib.suppress(ValueError):
            found["cell", index] = cell.cell_contents  # type: ignore[index]
    return found


def label_of(key: Any) -> tuple[str, Any] | None:
    """Return a label by which another process can find a dictionary's key, or None if there is none."""
    if type(key) in ATOMS or (type(key) is tuple and ATOMS.issuperset(map(type, key))):
        return "key", key
    if type(key) is weakref.ref:
        key = key()
    if is_class(key):
        return "named", class_name(key)
    return ("named", f"{key.__module__}.{key.__qualname__}") if type(key) is types.FunctionType else None


def simple_signature(obj: Any) -> Any:
    """Return the signature of a library's function that holds nothing, as most objects in modules are. Else None."""
    if type(obj) is types.FunctionType and not obj.__dict__ and is_library_file((code := obj.__code__).co_filename):
        return obj.__qualname__, code.co_filename, code.co_firstlineno
    return (type(obj).__name__, obj.__name__) if type(obj) is types.BuiltinFunctionType else None


def signature(obj: Any, users: bool) -> Any:
    """Return a value that an object shares with its counterpart in another process, whatever its members are."""
    kind = type(obj)
    if kind is types.FunctionType:
        code = obj.__code__
        digest = () if is_library_file(code.co_filename) else (_digest(code),)
        return obj.__qualname__, code.co_filename, code.co_firstlineno, *digest
    if kind in ATOMS:
        return obj if is_inline(obj) else (len(obj), zlib.crc32(repr(obj).encode(errors="replace")))
    if is_class(obj):
        return (
            class_name(obj),
            *(map(class_name, obj.__bases__) if users else ()),
            str(class_dict(obj).get("__slots__")),
        )
    if is_module(obj):
        return "module", str(instance_dict(obj).get("__name__"))
    layout = layout_of(kind)
    native = layout.native
    if layout.name in _LOCKS:  # A thread that the import starts may be waiting for the import's own lock.
        return layout.name
    if users and layout.transparent and adapter_for(kind) and not is_users_class(kind):
        return UNMATCHABLE, layout.name  # Its attributes cannot be set one by one, as with a thread or a pool.
    if layout.transparent or native in (threading.local, contextvars.ContextVar):
        return _transparent_signature(obj, users)
    if native in _NAMED:
        return kind.__name__, obj.__name__
    if type(native) is type and native in _WRAPPED:
        return layout.name, signature(vars(native)[_WRAPPED[native]].__get__(obj), users)
    if layout.has_dict and "__wrapped__" in instance_dict(obj):
        return layout.name, signature(instance_dict(obj)["__wrapped__"], users)
    if users:  # Nothing shows whether the state that it holds in C has changed.
        return UNMATCHABLE, layout.name
    try:
        if "numpy.ndarray" in layout.ancestry:
            small = obj.nbytes < 1 << 20 and obj.dtype != "O"
            return layout.name, obj.shape, zlib.crc32(obj.tobytes()) if small else 0
        return layout.name, _ADDRESS.sub("", native.__repr__(obj))[:200]
    except Exception:
        return layout.name


def _transparent_signature(obj: Any, users: bool) -> Any:
    layout = layout_of(type(obj))
    native = layout.native
    if native in ATOMS:
        return layout.name, native.__repr__(obj)
    if native not in COLLECTIONS:
        return layout.name
    size = native.__len__(obj)
    if users and (size > _MAX_USERS_ITEMS or not _has_labels(obj)):
        return UNMATCHABLE, layout.name
    if native is tuple and size <= _MAX_ITEMS:
        # A tuple cannot be changed, so one with other items has to be replaced.
        parts = [signature(each, users) for each in items(obj)]
        return (UNMATCHABLE, layout.name) if any(map(is_unmatchable, parts)) else (layout.name, *parts)
    return (layout.name, size) if size > _MAX_ITEMS or native is frozenset else layout.name


def _has_labels(collection: Any) -> bool:
    native = layout_of(type(collection)).native
    return native in SEQUENCES or all(map(label_of, native.__iter__(collection)))


def is_unmatchable(found: Any) -> bool:
    return type(found) is tuple and found[0] == UNMATCHABLE


def _digest(code: Any) -> int:
    constants = [
        _digest(each) if type(each) is types.CodeType else sorted(map(repr, each)) if type(each) is frozenset else each
        for each in code.co_consts
    ]
    return zlib.crc32(repr((code.co_code, constants, code.co_names, code.co_varnames)).encode(errors="replace"))


def owner_of(obj: Any, outer: str) -> str:
    """Return the module that an object belongs to: a definition's own, or else that of the object that holds it."""
    if is_class(obj):
        name = class_dict(obj).get("__module__")
    elif type(obj) is types.FunctionType:
        name = obj.__globals__.get("__name__")
    else:
        return outer
    return name if isinstance(name, str) and name in sys.modules else outer


def opaque_objects() -> set[int]:
    """Return the ids of the objects that are found by other means, and so are not looked into."""
    others = [module for module in list(sys.modules.values()) if is_module(module)]
    return {*map(id, [*host_objects().values(), sys.modules, *map(instance_dict, others), *others])}


def make() -> Table:
    return _Survey().run()


class _Survey:
    def __init__(self) -> None:
        self._opaque = opaque_objects()
        self._entries: list[dict[Any, Any]] = []
        self._described: dict[int, tuple[Any, int]] = {}
        self._queue: collections.deque[tuple[dict[Any, Any], str, int]] = collections.deque()
        self._is_users = functools.cache(is_users_module)

    def run(self) -> Table:
        modules, roots, indexes = surveyed_modules(), {}, {}
        for users in (False, True):
            for name, module in modules.items():
                if self._is_users(name) == users:
                    if id(module) not in indexes:
                        indexes[id(module)] = self._add(members(module, users), name, 0)
                    roots[name] = indexes[id(module)]
            while self._queue:
                found, owner, depth = self._queue.popleft()
                for label, value in found.items():
                    if not is_inline(value):
                        found[label] = self._described.get(id(value)) or self._describe(value, owner, depth)
        return roots, self._entries

    def _add(self, found: dict[Any, Any], owner: str, depth: int) -> int:
        self._entries.append(found)
        self._queue.append((found, owner, depth))
        return len(self._entries) - 1

    def _describe(self, obj: Any, outer: str, depth: int) -> tuple[Any, int]:
        """`depth` counts the objects between this one and the nearest module or class."""
        if id(obj) in self._opaque:
            return OPAQUE, LEAF
        if simple := simple_signature(obj):
            return self._described.setdefault(id(obj), (simple, LEAF))
        owner, index = owner_of(obj, outer), LEAF
        if owner.partition(".")[0] in HOST:
            return IGNORED, LEAF
        if depth >= (1 if is_runtime(outer) else _MAX_DEPTH):
            return (UNMATCHABLE, "") if self._is_users(outer) else IGNORED, LEAF
        described, layout = signature(obj, self._is_users(owner)), layout_of(type(obj))
        if not is_unmatchable(described):
            found = members(obj, self._is_users(owner))
            if found or layout.transparent or layout.native in (threading.local, contextvars.ContextVar):
                index = self._add(found, owner, 0 if is_class(obj) else depth + 1)
        return self._described.setdefault(id(obj), (described, index))
