"""Pickle a notebook's objects. The data of arrays and tensors goes to a separate file, without a copy in memory."""

from __future__ import annotations

import copy
import functools
import importlib
import io
import pickle
import sys
import threading
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Any

from . import rapids
from .reader import CHUNK, CLOUDPICKLE, Builders, bytes_at, gpu_origin, process_state
from .store import Sink

cloudpickle: Any = importlib.import_module(CLOUDPICKLE)

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_GPU_LIBRARIES = ("cupy", "cupyx", "cudf", "cuml", "rmm", "pycuda")

# These are saved by name. If they were copied, `from random import choice` would stop following `random.seed`.
_SINGLETONS = (
    ("sys", "stdout"),
    ("sys", "stderr"),
    ("os", "environ"),
    ("random", "_inst"),
    ("numpy.random.mtrand", "_rand"),
    ("matplotlib", "rcParams"),
)

# The base classes of objects that cannot outlive their process, with what to call them. They are listed by name, so
# that none of these libraries has to be imported.
_PROCESS_BOUND = {
    "builtins.generator": "a generator",
    "builtins.async_generator": "a generator",
    "builtins.coroutine": "a coroutine",
    "builtins.frame": "a stack frame",
    "builtins.traceback": "a traceback",
    "_io._IOBase": "a file handle",
    "tempfile._TemporaryFileWrapper": "a file handle",
    "tempfile.TemporaryDirectory": "a temporary folder",
    "posix.ScandirIterator": "a file handle",
    "posix.DirEntry": "a file handle",
    "_csv.reader": "a file handle",
    "_csv.writer": "a file handle",
    "zipfile.ZipFile": "a file handle",
    "tarfile.TarFile": "a file handle",
    "mmap.mmap": "a file handle",
    "h5py._hl.base.HLObject": "a file handle",
    "pandas.io.parsers.readers.TextFileReader": "a file handle",
    "_socket.socket": "a socket",
    "zmq.sugar.socket.Socket": "a socket",
    "socketserver.BaseServer": "a socket",
    "ssl.SSLContext": "a TLS context",
    "multiprocessing.connection._ConnectionBase": "a pipe",
    "sqlite3.Connection": "a database connection",
    "sqlite3.Cursor": "a database cursor",
    "_thread.lock": "a lock",
    "_thread.RLock": "a lock",
    "multiprocessing.synchronize.SemLock": "a lock",
    "_thread._local": "thread-local data",
    "threading.Thread": "a thread",
    "subprocess.Popen": "a process",
    "multiprocessing.process.BaseProcess": "a process",
    "multiprocessing.pool.Pool": "a worker pool",
    "multiprocessing.queues.Queue": "a queue between processes",
    "concurrent.futures._base.Executor": "a worker pool",
    "asyncio.events.AbstractEventLoop": "an event loop",
    "_asyncio.Future": "an asyncio task",
    "tqdm.std.tqdm": "a progress bar",
    "ipywidgets.widgets.widget.Widget": "a widget",
    "torch.utils.data.dataloader._BaseDataLoaderIter": "a DataLoader iterator",
    "torch.utils.tensorboard.writer.SummaryWriter": "a file handle",
}


def process_bound(obj: object) -> str | None:
    """Describe an object that has no meaning outside this process, such as "a socket". Return None for any other."""
    kind: Any = type(obj)
    return _process_bound_type(kind)


@functools.cache
def _process_bound_type(kind: Any) -> str | None:
    if issubclass(kind, (io.BytesIO, io.StringIO)):
        return None
    names = (f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__)
    return next((_PROCESS_BOUND[name] for name in names if name in _PROCESS_BOUND), None)


@functools.cache
def _from_keras(kind: Any) -> bool:
    return any(str(base.__module__).startswith("keras.") for base in kind.__mro__)


class _Call:
    """An object that unpickles as the result of a call. The call is made once, however many objects refer to it."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self.reduced = (function, arguments)

    def __reduce__(self) -> Any:
        return self.reduced


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Each `dump` writes one variable. All dumps share one memo, so references between variables are preserved."""

    def __init__(self, namespace: dict[str, Any], pickles: Sink, buffers: Sink) -> None:
        self._persistent = {id(value): name for name, value in vars(Builders).items() if callable(value)}
        self._persistent[id(namespace)] = "namespace"
        super().__init__(pickles, protocol=5)
        self.globals_ref[id(namespace)] = namespace
        self.left_out: list[str] = []
        self.gpu_bytes = 0  # The bytes that belong on a GPU, including those held in host memory during a loan.
        self.live_gpu_bytes = 0  # The bytes that are on a GPU now.
        self._namespace = namespace
        self._singletons = {
            id(getattr(sys.modules[module], name)): (sys.modules[module], name)
            for module, name in _SINGLETONS
            if hasattr(sys.modules.get(module), name)
        }
        self._buffers = buffers
        # Each entry also holds the object that owns the memory, so that its id cannot be reused.
        self._blocks: dict[tuple[str, int], tuple[Any, _Call]] = {}

    def persistent_id(self, obj: object) -> str | None:
        return self._persistent.get(id(obj))

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if kind in _LOCKS:
            return Builders.lock, (kind is _LOCKS[1],)
        if id(obj) in self._singletons:
            return getattr, self._singletons[id(obj)]
        bound = process_bound(obj)
        if bound:
            self.left_out.append(bound)
            return Builders.nothing, ()
        library = str(kind.__module__).partition(".")[0]
        if kind is types.ModuleType and obj.__name__.partition(".")[0] in _GPU_LIBRARIES:
            return Builders.gpu_module, (obj.__name__,)
        if gpu_origin(obj) is not None:
            return self._reduce_stand_in(obj, gpu_origin(obj))
        if library in _GPU_LIBRARIES and not callable(obj):
            return self._reduce_gpu(library, obj)
        if library == "ipykernel" and hasattr(obj, "user_ns_hidden"):
            return Builders.shell, ()
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if numpy and kind in (numpy.ndarray, numpy.memmap):
            return self._reduce_array(numpy, obj)
        if _from_keras(kind) and hasattr(obj, "_unpickle_model"):
            return self._reduce_keras(sys.modules["keras"], obj)
        if torch:
            reduced = self._reduce_torch(torch, obj)
            if reduced is not NotImplemented:
                return reduced
        if callable(obj) and not isinstance(obj, (type, types.FunctionType, types.MethodType)):
            return self._reduce_callable(obj)
        reduced = super().reducer_override(obj)
        if kind is types.FunctionType and obj.__globals__ is self._namespace and reduced is not NotImplemented:
            # Once restored, the function reads the live namespace, not a copy of the globals that it uses.
            reduced[2][1]["__globals__"] = {}
        return reduced

    def _reduce_callable(self, obj: Any) -> Any:
        """Save by value the wrappers that pickle would save as a name in the notebook, which a new kernel lacks."""
        if type(obj).__module__ == "__main__" or getattr(obj, "__module__", None) != "__main__":
            return NotImplemented
        if isinstance(obj, functools._lru_cache_wrapper):
            return Builders.cached, (obj.__wrapped__, obj.cache_info().maxsize, obj.cache_parameters()["typed"])
        if type(obj) is typing.NewType:
            new_type: Any = obj
            return typing.NewType, (new_type.__name__, new_type.__supertype__), {"__module__": "__main__"}
        return NotImplemented

    def _reduce_array(self, numpy: Any, array: Any) -> Any:
        """Save the memory that underlies an array once, and save the array as a view of that memory."""
        root = array
        while isinstance(root.base, numpy.ndarray):
            root = root.base
        if not array.nbytes or array.dtype.hasobject or root.dtype.hasobject:
            return NotImplemented
        axes = sorted(range(root.ndim), key=lambda axis: -root.strides[axis])
        ordered = numpy.asarray(root).transpose(axes)
        if not ordered.flags.c_contiguous:
            return NotImplemented
        key = ("array", id(root))
        if key not in self._blocks:
            if isinstance(root, numpy.memmap) and root.filename and root.mode != "c":
                root.flush()
                mode = "r" if root.mode == "r" else "r+"  # Opening it with "w+" again would empty the file.
                block = _Call(numpy.memmap, str(root.filename), "u1", mode, root.offset, (root.nbytes,))
            else:
                data = bytes_at(root.ctypes.data, root.nbytes)
                chunks = (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))
                block = _Call(Builders.block, *self._buffers.add(len(data), chunks))
            self._blocks[key] = (root, block)
        layout = (array.shape, array.dtype, array.ctypes.data - root.ctypes.data, array.strides)
        return Builders.array, (type(array), self._blocks[key][1], layout, array.flags.writeable)

    def _reduce_gpu(self, library: str, obj: Any) -> Any:
        module, before = sys.modules.get(library), self._buffers.size
        if library == "cupy" and module and isinstance(obj, module.ndarray):
            root = obj if obj.base is None else obj.base
            if not (root.flags.c_contiguous or root.flags.f_contiguous):
                root = obj = obj.copy()
            layout = (obj.shape, obj.dtype, obj.data.ptr - root.data.ptr if obj.nbytes else 0, obj.strides)
            reduced = self._gpu_array(root, rapids.array_chunks(module, root), layout, obj.device.id)
        elif library == "cudf" and module and isinstance(obj, (module.DataFrame, module.Series, module.Index)):
            reduced = self._gpu_frame(rapids.frame_pieces(module, obj))
        else:
            raise TypeError(f"this {library} object lives on the GPU")
        self.live_gpu_bytes += self._buffers.size - before
        return reduced

    def _reduce_stand_in(self, obj: Any, origin: Any) -> Any:
        """Save an object that stands in for a GPU object during a loan as that GPU object, with any changes since."""
        if origin == "on disk":
            return self._gpu_frame(obj.pieces)
        if origin == "cudf":
            return self._gpu_frame([pickle.dumps(obj, 5)])
        root = obj.base
        layout = (obj.shape, obj.dtype, obj.ctypes.data - root.ctypes.data if obj.nbytes else 0, obj.strides)
        return self._gpu_array(root, [memoryview(root)], layout, origin)

    def _gpu_array(self, root: Any, chunks: Iterable[memoryview], layout: tuple[Any, ...], device: int) -> Any:
        key = ("gpu array", id(root))
        if key not in self._blocks:
            self.gpu_bytes += root.nbytes
            self._blocks[key] = (root, _Call(Builders.gpu_block, *self._buffers.add(root.nbytes, chunks), device))
        return Builders.gpu_array, (self._blocks[key][1], layout, device)

    def _gpu_frame(self, pieces: Iterable[Any]) -> Any:
        places = [self._buffers.add(len(piece), [piece]) for piece in pieces]
        self.gpu_bytes += sum(size for _, size, _ in places)
        return Builders.gpu_frame, (places,)

    def _reduce_keras(self, keras: Any, obj: Any) -> Any:
        """Keras saves a custom layer, model or loss by its name, so save the definitions of those names with it."""
        custom = {
            keras.saving.get_registered_name(value): value
            for value in [*self._namespace.values(), type(obj)]
            if type(value) is types.FunctionType or (isinstance(value, type) and _from_keras(value))
            if value.__module__ == "__main__"
        }
        build, arguments, *rest = obj.__reduce_ex__(5)
        return (Builders.with_keras_names, (custom, build, arguments), *rest)

    def _reduce_torch(self, torch: Any, obj: Any) -> Any:
        if isinstance(obj, torch.Tensor):
            if not hasattr(torch.Tensor, "untyped_storage"):
                raise TypeError(f"torch {torch.__version__} is not supported; upgrade to torch 2.0 or later")
            if obj.is_leaf and obj.grad is not None:  # torch's own pickling drops gradients.
                build, arguments, *rest = obj.__reduce_ex__(5)
                return (Builders.with_grad, (build, arguments, obj.grad), *rest)
        elif torch.is_storage(obj):
            if isinstance(obj, torch.TypedStorage):
                return Builders.typed_storage, (self._storage(torch, obj._untyped_storage), obj.dtype)
            return next, (_Call(iter, [self._storage(torch, obj)]),)
        elif isinstance(obj, torch.utils.data.DataLoader) and getattr(obj, "_iterator", None) is not None:
            parked = copy.copy(obj)
            parked._iterator = None  # The loader starts its persistent workers again on the next pass.
            return parked.__reduce_ex__(5)
        return NotImplemented

    def _storage(self, torch: Any, storage: Any) -> _Call:
        key = ("storage", storage._cdata)
        if key not in self._blocks:
            device, _ = process_state().get("devices", {}).get(storage._cdata, (str(storage.device), None))
            self.gpu_bytes += storage.nbytes() if device != "cpu" else 0
            self.live_gpu_bytes += storage.nbytes() if storage.device.type != "cpu" else 0
            place = self._buffers.add(storage.nbytes(), _storage_chunks(torch, storage))
            self._blocks[key] = (storage, _Call(Builders.storage, *place, device))
        return self._blocks[key][1]


def _storage_chunks(torch: Any, storage: Any) -> Iterator[memoryview]:
    data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    for start in range(0, storage.nbytes(), CHUNK):
        chunk = data[start : start + CHUNK].cpu()
        yield bytes_at(chunk.data_ptr(), chunk.numel())
