"""Read notebook state that Sublet saved in format 1.

Every save holds a copy of this file as load.py, so it imports nothing else of Sublet's. To load a save by hand:

    __import__("runpy").run_path("FOLDER/load.py")["load"](globals())
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import json
import mmap
import os
import pickle
import pickletools
import sys
import threading
import types
import weakref
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, Callable

FORMAT = 1
CLOUDPICKLE = "_sublet_cloudpickle"  # Pickles refer to the save's own copy of cloudpickle, pickler.py, by this name.
CHUNK = 16 << 20
RANDOM_STATE = "random state of "  # The prefix of the saved entries that are not variables.
_CGROUPS = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon", "shmem"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss", "total_shmem"),
)
_MAP_NORESERVE = 0x4000


def process_state() -> dict[str, Any]:
    """Return the dictionary in which Sublet keeps state in this process between calls.

    A kernel can outlive an upgrade of Sublet, so the keys must not change.
    """
    state: dict[str, Any] = vars(sys).setdefault("_sublet", {})
    return state


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:120]


def read_json(folder: str, name: str) -> Any:
    with open(os.path.join(folder, name), encoding="utf-8") as file:
        return json.load(file)


def read_manifest(folder: str) -> Any:
    manifest = read_json(folder, "manifest.json")
    if manifest["format"] != FORMAT:
        raise ValueError(f"the save has format {manifest['format']}, and this release reads format {FORMAT}")
    return manifest


def read_numbers(path: str) -> dict[str, int]:
    with open(path) as file:
        rows = [line.split() for line in file]
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def spare_memory() -> int:
    """Return how many more bytes this container can use, counting the page cache as free."""
    spare = read_numbers("/proc/meminfo")["MemAvailable"] * 1024
    for limit_path, stat_path, *used in _CGROUPS:
        with contextlib.suppress(OSError, ValueError, KeyError), open(limit_path) as limit:
            stat = read_numbers(stat_path)
            spare = min(spare, int(limit.read()) - sum(stat[name] for name in used))
    return spare


def drop_cache(file: BinaryIO) -> None:
    with contextlib.suppress(OSError, AttributeError):  # The call is only a hint, and only Linux has it.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def checksum(path: str) -> int:
    crc = 0
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            crc = zlib.crc32(chunk, crc)
        drop_cache(file)
    return crc


def bytes_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def _mark_stand_in(obj: Any, origin: Any) -> Any:
    """Record that `obj` stands in for a GPU object, so that the next save writes it as that GPU object.

    `origin` is the device's index for a CuPy array, and otherwise "cudf", "on disk" or "module".
    """
    origins, key = process_state().setdefault("homes", {}), id(obj)
    origins[key] = (origin, weakref.ref(obj, lambda _: origins.pop(key, None)))
    return obj


def gpu_origin(obj: object) -> Any:
    return process_state().get("homes", {}).get(id(obj), (None,))[0]


def _import_if_gpu(library: str, device: int = 0) -> Any:
    """Return CuPy or cuDF if that GPU is present, and otherwise None. Without a GPU, even the import can fail."""
    with contextlib.suppress(Exception):
        if device < importlib.import_module("cupy").cuda.runtime.getDeviceCount():
            return importlib.import_module(library)
    return None


class OnDisk:
    """A placeholder for a cuDF object when there is no GPU for it and no room in host memory."""

    def __init__(self, pieces: list[memoryview]) -> None:
        self.pieces = pieces

    def __repr__(self) -> str:
        return "<a cuDF object that stays on disk until the GPUs are back: %sublet claim>"


class Builders:
    """The functions that a pickle calls, by persistent id, to rebuild objects.

    Their names and arguments are part of the save format, and must not change.
    """

    def __init__(self, namespace: dict[str, Any], buffers: BinaryIO, trial: bool, low_memory: bool) -> None:
        """With `low_memory`, data whose GPU is absent is memory-mapped from the save instead of being read."""
        self.namespace = namespace
        self._buffers = buffers
        self._trial = trial  # A trial load must not touch a GPU.
        self._low_memory = low_memory or trial
        self._mapped: memoryview | None = None

    def _view(self, offset: int, size: int, crc: int) -> memoryview:
        """Map one block of the save. The mapping is private, so it is writable, and it outlives the file's deletion."""
        if not size:
            return memoryview(bytearray())
        if self._mapped is None:
            self._mapped = memoryview(mmap.mmap(self._buffers.fileno(), 0, mmap.MAP_PRIVATE | _MAP_NORESERVE))
        view = self._mapped[offset : offset + size]
        if not self._trial and (len(view) != size or zlib.crc32(view) != crc):
            raise ValueError("its saved data is damaged")
        return view

    def _fill(self, target: memoryview, offset: int, crc: int) -> None:
        self._buffers.seek(offset)
        if self._buffers.readinto(target) != len(target) or zlib.crc32(target) != crc:  # type: ignore[attr-defined]
            raise ValueError("its saved data is damaged")

    def block(self, offset: int, size: int, crc: int) -> Any:
        numpy = importlib.import_module("numpy")
        if self._trial:
            return numpy.frombuffer(self._view(offset, size, crc), "u1")
        block = numpy.empty(size, "u1")
        self._fill(memoryview(block), offset, crc)
        return block

    def array(self, kind: Any, block: Any, layout: tuple[Any, ...], writeable: bool) -> Any:
        numpy = importlib.import_module("numpy")
        shape, dtype, offset, strides = layout
        array = numpy.ndarray.__new__(kind, shape, dtype, block, offset, strides)
        if kind is numpy.memmap:
            array.__array_finalize__(block)
        if not writeable:
            array.flags.writeable = False
        return array

    def storage(self, offset: int, size: int, crc: int, device: str) -> Any:
        torch = importlib.import_module("torch")
        origin = torch.device(device)
        gpu_present = not self._trial and origin.type == "cuda" and (origin.index or 0) < torch.cuda.device_count()
        if size and (self._trial or gpu_present or (self._low_memory and device != "cpu")):
            storage = torch.frombuffer(self._view(offset, size, crc), dtype=torch.uint8).untyped_storage()
        else:
            storage = torch.UntypedStorage(size)
            if size:
                self._fill(bytes_at(storage.data_ptr(), size), offset, crc)
        if device == "cpu":
            return storage
        if gpu_present:
            return torch.UntypedStorage(size, device=origin).copy_(storage)
        # The weak reference stops the key from being reused, without keeping the data alive.
        weak = importlib.import_module("torch.multiprocessing.reductions").StorageWeakRef(storage)
        process_state().setdefault("devices", {})[storage._cdata] = (device, weak)
        return storage

    def gpu_block(self, offset: int, size: int, crc: int, device: int) -> Any:
        numpy = importlib.import_module("numpy")
        cupy = None if self._trial else _import_if_gpu("cupy", device)
        if not cupy and not self._low_memory and size:
            return self.block(offset, size, crc)
        data = numpy.frombuffer(self._view(offset, size, crc), "u1")
        if not cupy:
            return data
        with cupy.cuda.Device(device):
            block = cupy.empty(size, "u1")
            for start in range(0, size, CHUNK):
                block[start : start + CHUNK].set(data[start : start + CHUNK])
        return block

    def gpu_array(self, block: Any, layout: tuple[Any, ...], device: int) -> Any:
        numpy = importlib.import_module("numpy")
        if isinstance(block, numpy.ndarray):
            return _mark_stand_in(self.array(numpy.ndarray, block, layout, True), device)
        shape, dtype, offset, strides = layout
        with block.device:
            return importlib.import_module("cupy").ndarray(shape, dtype, block.data + offset, strides)

    def gpu_frame(self, places: list[tuple[int, int, int]]) -> Any:
        pieces = [self._view(*place) for place in places]
        cudf = None if self._trial else _import_if_gpu("cudf")
        if not cudf and self._low_memory:
            return _mark_stand_in(OnDisk(pieces), "on disk")
        parts = [cudf.from_pandas(pickle.loads(piece)) if cudf else pickle.loads(piece) for piece in pieces]
        frame = parts[0] if len(parts) == 1 else (cudf or importlib.import_module("pandas")).concat(parts)
        return frame if cudf else _mark_stand_in(frame, "cudf")

    def gpu_module(self, name: str) -> Any:
        try:
            return importlib.import_module(name)
        except Exception:
            if not self._trial and _import_if_gpu("cupy"):
                raise
            return _mark_stand_in(types.ModuleType(name, "It cannot be imported until the GPUs are back."), "module")

    def typed_storage(self, storage: Any, dtype: Any) -> Any:
        return importlib.import_module("torch").TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)

    def with_grad(self, build: Any, arguments: tuple[Any, ...], grad: Any) -> Any:
        tensor = build(*arguments)
        tensor.grad = grad
        return tensor

    def with_keras_names(self, custom: dict[str, Any], build: Any, arguments: tuple[Any, ...]) -> Any:
        importlib.import_module("keras").saving.get_custom_objects().update(custom)
        return build(*arguments)

    def cached(self, function: Any, maxsize: int | None, typed: bool) -> Any:
        return functools.lru_cache(maxsize, typed)(function)

    def lock(self, reentrant: bool) -> Any:
        return threading.RLock() if reentrant else threading.Lock()

    def shell(self) -> Any:
        return importlib.import_module("IPython").get_ipython()

    def nothing(self) -> None:
        return None


class _SaveResolver:
    builders: Builders
    cloudpickle: types.ModuleType

    def persistent_load(self, name: str) -> Any:
        return getattr(self.builders, name)

    def find_class(self, module: str, name: str) -> Any:
        if module == CLOUDPICKLE:
            return getattr(self.cloudpickle, name)
        return super().find_class(module, name)  # type: ignore[misc]


class _FastUnpickler(_SaveResolver, pickle.Unpickler):
    pass


class _TolerantUnpickler(_SaveResolver, pickle._Unpickler):
    """An unpickler that continues past an object that cannot be built, and fails only the objects that contain it.

    Variables share one pickle memo, which is what preserves shared references. A failed variable therefore cannot
    simply be skipped, because later variables refer to its parts by their position in the memo.
    """

    _CHANGING = ("APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD")
    _MAKING = ("REDUCE", "NEWOBJ", "NEWOBJ_EX", "STACK_GLOBAL", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "FROZENSET")
    stack: list[Any]
    metastack: list[list[Any]]

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._failed: dict[int, tuple[Any, Exception]] = {}
        self._failure: Exception | None = None
        steps: Any = dict(self.dispatch)
        for opcode in pickletools.opcodes:
            if opcode.name in self._CHANGING + self._MAKING:
                steps[ord(opcode.code)] = functools.partial(
                    _TolerantUnpickler._step, opcode=opcode, run=steps[ord(opcode.code)]
                )
        self.dispatch = steps  # type: ignore[misc]

    def _step(self, opcode: Any, run: Any) -> None:
        marked = pickletools.markobject in opcode.stack_before
        base = self.metastack[-1] if marked else self.stack
        start = len(base) - (len(opcode.stack_before) - 2 if marked else len(opcode.stack_before))
        inputs = base[start:] + (self.stack if marked else [])
        failure = next((self._failed[id(item)][1] for item in inputs if id(item) in self._failed), None)
        if failure is None:
            try:
                run(self)
                return
            except Exception as error:
                failure = error
        if self.stack is not base:
            self.pop_mark()  # type: ignore[attr-defined]
        result = inputs[0] if opcode.name in self._CHANGING else object()
        base[start:] = [result]
        self._failed[id(result)] = (result, failure)
        self._failure = self._failure or failure

    def load(self) -> Any:
        self._failure = None
        value = super().load()
        if self._failure is not None:
            self._failed.setdefault(id(value), (value, self._failure))
        if id(value) in self._failed:
            raise self._failed[id(value)][1]
        return value


def _low_memory(folder: str, stem: str) -> bool:
    """Return whether the GPU data would take over half of the memory that is left once the rest is loaded."""
    gpu_bytes = read_json(folder, stem + ".json").get("gpu_bytes", 0)
    if not gpu_bytes:
        return False
    unloaded = sum(entry.stat().st_size for entry in os.scandir(folder) if entry.name.endswith(".buffers"))
    try:
        return bool(unloaded + gpu_bytes > spare_memory())
    except OSError:  # This is not Linux.
        return False


@contextlib.contextmanager
def _opened(kind: Any, folder: str, stem: str, namespace: dict[str, Any], trial: bool) -> Iterator[Any]:
    cloudpickle = types.ModuleType(CLOUDPICKLE)
    with open(os.path.join(folder, "pickler.py"), "rb") as source:
        exec(compile(source.read(), CLOUDPICKLE, "exec", dont_inherit=True), vars(cloudpickle))
    path = os.path.join(folder, stem)
    builtins = namespace.get("__builtins__")
    with open(path + ".pickle", "rb") as pickles, open(path + ".buffers", "rb") as buffers:
        unpickler = kind(pickles)
        low_memory = trial or _low_memory(folder, stem)
        unpickler.builders, unpickler.cloudpickle = Builders(namespace, buffers, trial, low_memory), cloudpickle
        try:
            yield unpickler
        finally:
            if builtins is not None:  # cloudpickle replaces this in the globals of every function that it builds.
                namespace["__builtins__"] = builtins


def read_values(
    folder: str,
    stem: str,
    names: list[str],
    namespace: dict[str, Any],
    trial: Callable[[str, Exception | None], None] | None = None,
) -> tuple[dict[str, Any], dict[str, Exception]]:
    """Return the values that loaded, and the errors of the others. Variables that `namespace` lacks are added to it.

    A trial load passes the callback `trial`, which is called before each variable, and again with the error if that
    variable fails. In a trial, arrays are memory-mapped instead of being read, so they need no memory.
    """
    missing = {name for name in names if name not in namespace and not name.startswith(RANDOM_STATE)}
    values: dict[str, Any] = {}
    errors: dict[str, Exception] = {}
    progress = trial or (lambda name, error: None)
    for kind in (_FastUnpickler, _TolerantUnpickler):
        for name in missing:
            namespace.pop(name, None)
        values, errors = {}, {}
        with _opened(kind, folder, stem, namespace, bool(trial)) as unpickler:
            # Keep the copies alive. Freeing one runs its __del__, which might delete the original's files.
            if trial:
                process_state().setdefault("trial copies", []).append(unpickler)
            for name in names:
                progress(name, None)
                try:
                    values[name] = unpickler.load()
                except Exception as error:
                    errors[name] = error
                    progress(name, error)
                    if kind is _FastUnpickler:
                        break
                else:
                    if name in missing:  # Set it now, because the code that loads the next variable may use it.
                        namespace[name] = values[name]
        if not errors:
            break
    return values, errors


def _set_random_state(library: str, state: Any) -> None:
    if library == "random":
        importlib.import_module("random").setstate(state)
    elif library == "numpy":
        importlib.import_module("numpy.random").set_state(state)
    elif library == "torch":
        importlib.import_module("torch").set_rng_state(state)
    else:
        cuda = importlib.import_module("torch").cuda
        process_state()["cuda random state"] = state
        for index, device_state in enumerate(state[: cuda.device_count()]):
            cuda.set_rng_state(device_state, index)


def apply_settings(record: dict[str, Any], untouched: bool) -> list[str]:
    """Restore the paths, environment and imports that the variables need in order to load. Return the problems."""
    problems = []
    for index, entry in enumerate(record["sys_path"]):
        if entry not in sys.path:
            sys.path.insert(index, entry)
    changed_since = environment_changes()
    os.environ.update({name: value for name, value in record["environ"].items() if name not in changed_since})
    try:
        if record["cwd"] and untouched:
            os.chdir(record["cwd"])
        elif record["cwd"] and record["cwd"] != os.getcwd():
            problems.append(f"the working directory (a cell ran first; it was {record['cwd']})")
    except OSError as error:
        problems.append(f"the working directory ({describe(error)})")
    for module in record["submodules"]:
        # If a variable needs this module, loading that variable reports the error.
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    return problems


def load_kernel(folder: str, stem: str, namespace: dict[str, Any], untouched: bool) -> list[str]:
    """Load one kernel's state, and return what could not be restored. Nothing that is already set is replaced.

    The working directory and the random state are set only if the kernel is `untouched` by its user.
    """
    record = read_json(folder, stem + ".json")
    if checksum(os.path.join(folder, stem + ".pickle")) != record["crc32"]:
        raise ValueError("the saved variables are damaged")
    problems = apply_settings(record, untouched)
    values, errors = read_values(folder, stem, record["names"], namespace)
    problems += [f"{name} ({describe(error)})" for name, error in errors.items()]
    for name, value in values.items():
        if not name.startswith(RANDOM_STATE):
            if namespace.get(name) is not value:
                problems.append(f"{name} (set again since the restart; the newer value was kept)")
        elif untouched:
            try:
                _set_random_state(name.removeprefix(RANDOM_STATE), value)
            except Exception as error:
                problems.append(f"{name} ({describe(error)})")
    return problems


def environment_changes() -> dict[str, str]:
    """Return the environment variables that were set after this process started."""
    try:
        with open("/proc/self/environ", "rb") as file:
            initial = set(os.fsdecode(file.read()).split("\0"))
    except OSError:
        return {}
    return {name: value for name, value in os.environ.items() if f"{name}={value}" not in initial}


def load(namespace: dict[str, Any], notebook: str | None = None) -> None:
    """Load the save whose folder this file is in. If the save holds several notebooks, pass the path of one."""
    folder = os.path.dirname(os.path.abspath(__file__))
    kernels = read_manifest(folder)["kernels"]
    known = {kernel["stem"]: [kernel["id"]] + [session["path"] for session in kernel["sessions"]] for kernel in kernels}
    stems = [stem for stem, names in known.items() if notebook is None or notebook in names]
    if len(stems) != 1:
        raise ValueError(f"pass one of these after globals(): {[names[-1] for names in known.values()]}")
    for problem in load_kernel(folder, stems[0], namespace, untouched=True):
        print("Not loaded:", problem)
