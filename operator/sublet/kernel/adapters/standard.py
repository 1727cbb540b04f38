"""Objects and settings of Python's standard library that pickle cannot save, or saves wrongly."""

from __future__ import annotations

import contextvars
import functools
import gc
import itertools
import re
import struct
import threading
import types
import typing
import weakref
from typing import Any

from ..anatomy import attributes, flat, layout_of, set_attributes
from ..blocks import Block, StoredBlock
from ..instances import copy_directly, put_back, with_attributes
from ..module_rules import is_users_code
from ..process import Loading, Saving, imported
from ..recipe import Recipe, Transient, Unsavable, adapter, call_method, call_with, describer
from ..settings import setting, switch

# The base classes of objects that cannot outlive their process and hold no data, with what to call them.
_TRANSIENT = {
    "a generator": "builtins.generator builtins.async_generator",
    "a coroutine": "builtins.coroutine",
    "a stack frame": "builtins.frame builtins.traceback",
    "a file handle": "posix.ScandirIterator posix.DirEntry _csv.reader _csv.writer pandas._libs.parsers.TextReader",
    "a socket": "_socket.socket zmq.sugar.socket.Socket zmq.sugar.context.Context socketserver.BaseServer select.epoll",
    "a pipe": "multiprocessing.connection._ConnectionBase",
    "a lock between processes": "multiprocessing.synchronize.SemLock _multiprocessing.SemLock",
    "a thread": "threading.Thread",
    "a process": "subprocess.Popen multiprocessing.process.BaseProcess",
    "a worker pool": "multiprocessing.pool.Pool concurrent.futures.process.ProcessPoolExecutor",
    "a queue between processes": "multiprocessing.queues.Queue",
    "an event loop": "asyncio.events.AbstractEventLoop",
    "an asyncio task": "_asyncio.Future",
    "a context variable's token": "_contextvars.Token builtins.Token",
    "a part of the kernel": "IPython.core.interactiveshell.InteractiveShell ipykernel.kernelbase.Kernel"
    " ipykernel.iostream.OutStream traitlets.config.application.Application comm.base_comm.BaseComm",
    "a DataLoader iterator": "torch.utils.data.dataloader._BaseDataLoaderIter",
    "a CUDA event or stream": "torch._C._CudaEventBase torch._C._CudaStreamBase",
    "an autograd node": "torch._C._FunctionBase",
    "a compiled XLA program": "jaxlib._jax.LoadedExecutable jaxlib.xla_extension.LoadedExecutable",
    "a dataset iterator": "tensorflow.python.data.ops.iterator_ops.OwnedIterator",
}


def _refuse(what: str, _: object) -> Recipe:
    raise Transient(what)


for _what, _classes in _TRANSIENT.items():
    adapter(*_classes.split())(functools.partial(_refuse, _what))


@adapter("_thread.lock", "_thread.RLock")
def _for_lock(lock: Any) -> Recipe:
    """A lock comes back unlocked, because the thread that held it is gone."""
    return Recipe(_new_lock, type(lock).__name__ == "RLock")


def _new_lock(reentrant: bool) -> Any:
    return threading.RLock() if reentrant else threading.Lock()


@adapter("_thread._local")
def _for_thread_local(local: Any) -> Recipe:
    state = threading.local.__getattribute__(local, "__dict__")
    return Recipe(_new_thread_local, type(local)).then(_fill_thread_local, dict(state)).trusted()


def _new_thread_local(kind: Any) -> Any:
    return threading.local.__new__(kind)


def _fill_thread_local(local: Any, state: dict[str, Any]) -> None:
    threading.local.__getattribute__(local, "__dict__").update(state)


@adapter("_contextvars.ContextVar", "builtins.ContextVar")
def _for_context_variable(variable: Any) -> Recipe:
    try:
        options = {"default": contextvars.Context().run(variable.get)}
    except LookupError:
        options = {}
    recipe = Recipe(call_with, contextvars.ContextVar, (variable.name,), options)
    return recipe.then(call_method, "set", variable.get()) if variable in contextvars.copy_context() else recipe


@adapter("concurrent.futures.thread.ThreadPoolExecutor")
def _for_thread_pool(pool: Any) -> Recipe:
    recipe = Recipe(type(pool), pool._max_workers, pool._thread_name_prefix).trusted()
    if getattr(pool, "_initializer", None):
        recipe.then(set_attributes, "_initializer", pool._initializer, "_initargs", pool._initargs)
    return recipe.then(call_method, "shutdown") if pool._shutdown else recipe


@adapter("_queue.SimpleQueue")
def _for_simple_queue(queue: Any) -> Recipe:
    if not queue.empty():
        raise Unsavable("a SimpleQueue that is not empty")
    return Recipe(type(queue))


@adapter("ssl.SSLContext")
def _for_tls_context(context: Any) -> Recipe:
    """The certificates that it trusts are kept. A private key cannot be read back."""
    trusted = b"".join(context.get_ca_certs(binary_form=True))
    names = ("check_hostname", "verify_mode", "verify_flags", "options", "minimum_version", "maximum_version")
    options = {name: int(getattr(context, name)) for name in names}
    return Recipe(_new_tls_context, type(context), int(context.protocol), trusted, options).trusted()


def _new_tls_context(kind: Any, protocol: int, trusted: bytes, options: dict[str, int]) -> Any:
    context = kind(protocol)
    if trusted:
        context.load_verify_locations(cadata=trusted)
    else:
        context.load_default_certs()
    for name, value in options.items():
        setattr(context, name, value)
    return context


@adapter("weakref.ReferenceType", "builtins.weakref")
def _for_weak_reference(reference: Any) -> Recipe:
    target, callback = weakref.ref.__call__(reference), vars(weakref.ref)["__callback__"].__get__(reference)
    return with_attributes(Recipe(_new_weak_reference, type(reference), target, callback), reference)


def _new_weak_reference(kind: Any, target: Any, callback: Any) -> Any:
    return weakref.ref.__new__(kind, set() if target is None else target, callback)  # The set dies at once.


@adapter("weakref.ProxyType", "weakref.CallableProxyType", "builtins.weakproxy", "builtins.weakcallableproxy")
def _for_weak_proxy(proxy: Any) -> Recipe:
    try:
        return Recipe(weakref.proxy, proxy.__init__.__self__).trusted()
    except ReferenceError:
        return Recipe(_dead_proxy).trusted()


def _dead_proxy() -> Any:
    return weakref.proxy(set())


@adapter("builtins.mappingproxy")
def _for_mapping_proxy(proxy: Any) -> Recipe:
    return Recipe(types.MappingProxyType, *gc.get_referents(proxy))


@adapter("builtins.dict_keys", "builtins.dict_values", "builtins.dict_items")
def _for_dict_view(view: Any) -> Recipe:
    (mapping,) = gc.get_referents(view)
    return Recipe(_dict_view, mapping, type(view).__name__.rpartition("_")[2])


def _dict_view(mapping: Any, which: str) -> Any:
    return getattr(layout_of(type(mapping)).native, which)(mapping)


@adapter("builtins.bytearray")
def _for_bytearray(data: Any) -> Recipe:
    return with_attributes(Recipe(_new_bytearray, type(data), Block.of(len(data), lambda: [data])), data)


def _new_bytearray(kind: Any, block: StoredBlock) -> Any:
    data = bytearray.__new__(kind)
    bytearray.extend(data, block.view())
    return data


@adapter("pickle.PickleBuffer")
def _for_pickle_buffer(buffer: Any) -> Recipe:
    """Libraries such as Arrow offer their memory in this form, so that it need not be copied."""
    return Recipe(_read, Block.of(buffer.raw().nbytes, lambda: [buffer.raw()])).trusted()


def _read(block: StoredBlock) -> memoryview:
    return block.read()


@adapter("builtins.memoryview")
def _for_memoryview(view: Any) -> Recipe:
    whole = view.obj is not None and view.contiguous and memoryview(view.obj).nbytes == view.nbytes
    recipe = Recipe(_new_memoryview, view.obj if whole else bytearray(view), view.format, view.shape, view.readonly)
    recipe.note = "" if whole or view.readonly else "a memoryview in it gets its own copy of the data"
    return recipe


def _new_memoryview(owner: Any, item_format: Any, shape: tuple[int, ...], readonly: bool) -> Any:
    view = memoryview(owner)
    if (view.format, view.shape) != (item_format, shape):
        view = view.cast("B").cast(item_format, shape)
    return view.toreadonly() if readonly else view


@adapter("builtins.BaseException")
def _for_exception(error: Any) -> Recipe:
    """Pickle calls the constructor with `args`, which fails if it takes other arguments. The traceback is not kept."""
    native = layout_of(type(error)).native
    recipe = Recipe(_new_exception, native, type(error), native.__reduce__(error)[1])
    for name in ("args", "__cause__", "__context__", "__suppress_context__"):
        recipe.then(_set_exception_field, name, vars(BaseException)[name].__get__(error))
    return with_attributes(recipe, error)


def _new_exception(native: Any, kind: Any, args: tuple[Any, ...]) -> Any:
    error = native.__new__(kind, *args)
    native.__init__(error, *args)
    return error


def _set_exception_field(error: Any, name: str, value: Any) -> None:
    vars(BaseException)[name].__set__(error, value)


@adapter("functools._lru_cache_wrapper")
def _for_cached_function(cached: Any) -> Recipe:
    """The cache starts empty."""
    parameters = cached.cache_parameters()
    recipe = Recipe(_new_cached_function, cached.__wrapped__, parameters["maxsize"], parameters["typed"])
    return recipe.then(set_attributes, *flat(attributes(cached).items()))


def _new_cached_function(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


@adapter("enum.Enum")
def _for_enum_member(member: Any) -> Recipe | None:
    """A member's own pickling looks it up in its class, which for a saved class does not have its members yet."""
    return copy_directly(member) if layout_of(type(member)).transparent else None


@adapter("typing.TypeVar")
def _for_type_variable(variable: Any) -> Recipe:
    options = {name: getattr(variable, f"__{name}__") for name in ("bound", "covariant", "contravariant")}
    return Recipe(call_with, typing.TypeVar, (variable.__name__, *variable.__constraints__), options).trusted()


@adapter("re.Match")
def _for_match(match: Any) -> Recipe:
    return Recipe(_match_again, match.re, match.string, match.pos, match.endpos, match.regs)


def _match_again(pattern: re.Pattern[Any], text: Any, start: int, end: int, spans: Any) -> Any:
    direct = (pattern.search(text, start, end), pattern.fullmatch(text, start, end))
    found = itertools.chain(direct, pattern.finditer(text, start, end))
    return next(each for each in found if each and each.regs == spans)


@describer("re.Match")
def _describe_match(match: Any) -> object:
    return match.regs


@adapter("_struct.Struct", "builtins.Struct")
def _for_struct(compiled: Any) -> Recipe:
    return Recipe(struct.Struct, compiled.format)


@adapter("logging.Logger")
def _for_logger(logger: Any) -> Recipe | None:
    registered = logger.manager.loggerDict.get(logger.name) is logger
    return put_back(Recipe(imported("logging").getLogger, logger.name), logger) if registered else None


@adapter("logging.Handler")
def _for_log_handler(handler: Any) -> Recipe:
    return copy_directly(handler).then(_register_log_handler)


def _register_log_handler(handler: Any) -> None:
    imported("logging")._addHandlerRef(handler)  # This has it flushed and closed at exit.


def _set_warning_filters(warnings: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters


def _forget_log_levels(logging: Any, _: object) -> None:
    logging.root.manager._clear_cache()


def _umask(os: Any) -> int:
    mask: int = os.umask(0o077)
    os.umask(mask)
    return mask


def _signal_handlers(signal: Any) -> dict[int, Any]:
    handlers = {number: signal.getsignal(number) for number in signal.Signals} | Saving.displaced_signal_handlers
    return {int(number): handler for number, handler in handlers.items() if is_users_code(handler)}


def _set_signal_handlers(signal: Any, handlers: dict[int, Any]) -> None:
    for number, handler in handlers.items():
        if not (Loading.trial and number == signal.SIGALRM):  # That signal ends a trial whose kernel has died.
            signal.signal(number, handler)


setting("os", "umask", _umask, lambda os, mask: os.umask(mask))
setting("time", "zone", lambda time: time.tzname, lambda time, names: time.tzname == names or time.tzset())
setting("signal", "handlers", _signal_handlers, _set_signal_handlers)
switch("sys", "getrecursionlimit", "setrecursionlimit")
switch("sys", "getswitchinterval", "setswitchinterval")
switch("sys", "get_int_max_str_digits", "set_int_max_str_digits")
switch("socket", "getdefaulttimeout", "setdefaulttimeout")
switch("csv", "field_size_limit", "field_size_limit")
setting(
    "sys",
    "argv",
    lambda sys: None if "-f" in sys.argv else list(sys.argv),
    lambda sys, argv: setattr(sys, "argv", argv),
)
setting("warnings", "filters", lambda warnings: list(warnings.filters), _set_warning_filters, promised=False)
setting("logging", "levels", lambda _: True, _forget_log_levels)
setting("decimal", "context", lambda decimal: decimal.getcontext(), lambda decimal, value: decimal.setcontext(value))
setting(
    "locale",
    "name",
    lambda locale: locale.setlocale(locale.LC_ALL),
    lambda locale, name: locale.setlocale(locale.LC_ALL, name),
)
setting(
    "multiprocessing",
    "start_method",
    lambda library: library.get_start_method(allow_none=True),
    lambda library, method: library.set_start_method(method, force=True),
)
setting(
    "random",
    "state",
    lambda random: random.getstate(),
    lambda random, state: random.setstate(state),
    only_if_untouched=True,
)
