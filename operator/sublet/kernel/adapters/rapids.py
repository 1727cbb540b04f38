"""CuPy and cuDF objects. They leave the GPU one piece at a time, and NumPy and pandas objects stand in for them."""

from __future__ import annotations

import contextlib
import pickle
import types
from collections.abc import Iterable, Iterator
from typing import Any, Callable

from ..anatomy import instance_dict, layout_of
from ..blocks import CHUNK, Block, StoredBlock
from ..process import Loading, imported
from ..recipe import OnlyCopy, Recipe
from ..stand_ins import mark_stand_in, saves_stand_ins
from .numpy import new_array, read_block

LIBRARIES = ("cupy", "cupyx", "cudf", "cuml", "rmm", "pycuda")
_FRAMES = ("DataFrame", "Series", "Index")
_memory: dict[int, tuple[Any, Recipe]] = {}


class OnDisk:
    """A placeholder for a cuDF object when there is no GPU for it and no room in host memory."""

    def __init__(self, pieces: list[memoryview]) -> None:
        self.pieces = pieces

    def __repr__(self) -> str:
        return "<a cuDF object that stays on disk until the GPUs are back: %sublet claim>"


def recipe_for(obj: Any) -> Recipe | None:
    """Return the recipe for one of these libraries' modules or data. Return None for anything else."""
    if type(obj) is types.ModuleType:
        name = instance_dict(obj).get("__name__", "")
        return Recipe(_gpu_module, name).trusted() if name.partition(".")[0] in LIBRARIES else None
    library = layout_of(type(obj)).name.partition(".")[0]
    if library not in LIBRARIES or callable(obj):
        return None
    if library == "cupy" and type(obj).__name__ == "ndarray" and hasattr(obj, "device"):
        root = obj if obj.base is None else obj.base
        if not (root.flags.c_contiguous or root.flags.f_contiguous):
            root = obj = obj.copy()
        block = Block.of(root.nbytes, lambda: _array_chunks(root), on_gpu=True)
        return _for_array(obj, root, block, obj.data.ptr - root.data.ptr, obj.device.id)
    if library == "cudf" and isinstance(obj, tuple(getattr(imported("cudf"), name) for name in _FRAMES)):
        return _for_frame(lambda: _frame_pieces(obj), _size_of(obj), on_gpu=True)
    raise OnlyCopy(f"this {library} object lives on the GPU")


def _for_array(array: Any, root: Any, block: Block, offset: int, device: int) -> Recipe:
    memory = _memory.setdefault(id(root), (root, Recipe(_gpu_memory, block, device)))[1]
    layout = (array.dtype, offset if array.nbytes else 0, array.shape, array.strides)
    return Recipe(_gpu_array, memory, device, *layout).trusted()


def _for_frame(pieces: Callable[[], Iterable[Any]], size: int, on_gpu: bool = False) -> Recipe:
    def framed() -> Iterator[Any]:
        for piece in pieces():
            yield from (len(piece).to_bytes(8, "big"), piece)

    return Recipe(_gpu_frame, Block.of(size, framed, on_gpu=on_gpu, for_gpu=True)).trusted()


@saves_stand_ins(int)
def _for_numpy_stand_in(array: Any, device: int) -> Recipe:
    root = array.base
    block = Block.of(root.nbytes, lambda: [root], for_gpu=True)
    return _for_array(array, root, block, array.ctypes.data - root.ctypes.data, device)


@saves_stand_ins("cudf")
def _for_pandas_stand_in(frame: Any, _: object) -> Recipe:
    return _for_frame(lambda: [pickle.dumps(frame, 5)], 0)


@saves_stand_ins("on disk")
def _for_frame_on_disk(frame: Any, _: object) -> Recipe:
    return _for_frame(lambda: frame.pieces, sum(map(len, frame.pieces)))


@saves_stand_ins("module")
def _for_empty_module(module: Any, _: object) -> Recipe:
    return Recipe(_gpu_module, module.__name__)


def _array_chunks(root: Any) -> Iterator[memoryview]:
    with root.device:
        data = imported("cupy").ndarray((root.nbytes,), "u1", root.data)
        for start in range(0, root.nbytes, CHUNK):
            yield memoryview(data[start : start + CHUNK].get())


def _size_of(frame: Any) -> int:
    usage = frame.memory_usage()
    return int(usage.sum() if isinstance(frame, imported("cudf").DataFrame) else usage)


def _frame_pieces(frame: Any) -> Iterator[bytes]:
    """Yield a cuDF object as pickled pandas objects, which either cuDF or pandas can concatenate again."""
    if isinstance(frame, imported("cudf").Index):
        yield pickle.dumps(frame.to_pandas(), 5)
        return
    rows = max(1, len(frame) * CHUNK // max(1, _size_of(frame)))
    options = _lossless(frame)
    for start in range(0, max(1, len(frame)), rows):
        yield pickle.dumps(frame.iloc[start : start + rows].to_pandas(**options), 5)


def _lossless(frame: Any) -> dict[str, bool]:
    """Return options for `to_pandas` that lose nothing. By default it turns integers with nulls into floats."""
    for option in ("nullable", "arrow_type"):
        # These columns, or this release of cuDF, do not support the option.
        with contextlib.suppress(NotImplementedError, TypeError):
            frame.iloc[:1].to_pandas(**{option: True})
            return {option: True}
    return {}


def _import_if_gpu(library: str, device: int = 0) -> Any:
    """Return CuPy or cuDF if that GPU may be used, and otherwise None. Without a GPU, even the import can fail."""
    with contextlib.suppress(Exception):
        if not Loading.trial and device < imported("cupy").cuda.runtime.getDeviceCount():
            return imported(library)
    return None


def _gpu_memory(block: StoredBlock, device: int) -> Any:
    cupy = _import_if_gpu("cupy", device)
    if not cupy and not Loading.low_memory and block.size:
        return read_block(block)
    data = imported("numpy").frombuffer(block.view(), "u1")
    if not cupy:
        return data
    with cupy.cuda.Device(device):
        memory = cupy.empty(block.size, "u1")
        for start in range(0, block.size, CHUNK):
            memory[start : start + CHUNK].set(data[start : start + CHUNK])
    return memory


def _gpu_array(memory: Any, device: int, dtype: Any, offset: int, shape: Any, strides: Any) -> Any:
    numpy = imported("numpy")
    if isinstance(memory, numpy.ndarray):
        return mark_stand_in(new_array(numpy.ndarray, memory, dtype, offset, True, *shape, *strides), device)
    with memory.device:
        return imported("cupy").ndarray(shape, dtype, memory.data + offset, strides)


def _gpu_frame(block: StoredBlock) -> Any:
    data, pieces = block.view(), []
    while data:
        end = 8 + int.from_bytes(data[:8], "big")
        pieces.append(data[8:end])
        data = data[end:]
    cudf = _import_if_gpu("cudf")
    if not cudf and Loading.low_memory:
        return mark_stand_in(OnDisk(pieces), "on disk")
    parts = [cudf.from_pandas(pickle.loads(piece)) if cudf else pickle.loads(piece) for piece in pieces]
    frame = parts[0] if len(parts) == 1 else (cudf or imported("pandas")).concat(parts)
    return frame if cudf else mark_stand_in(frame, "cudf")


def _gpu_module(name: str) -> Any:
    try:
        return imported(name)
    except Exception:
        if _import_if_gpu("cupy"):
            raise
        return mark_stand_in(types.ModuleType(name, "It cannot be imported until the GPUs are back."), "module")
