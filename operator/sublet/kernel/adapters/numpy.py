"""NumPy's arrays and settings, and the pandas objects that know which arrays share memory."""

from __future__ import annotations

from typing import Any

from ..blocks import Block, StoredBlock, bytes_at
from ..instances import by_own_pickling, with_attributes
from ..process import Loading, imported
from ..recipe import IF_POSSIBLE, Recipe, adapter, call_with, describer
from ..settings import setting

# Each entry also holds the object that owns the memory, so that the address cannot be reused.
_memory: dict[tuple[int, int], tuple[Any, Recipe]] = {}


def shared_memory(owner: Any, address: int, size: int) -> Recipe:
    """Return the recipe for a stretch of memory as an array of bytes. It is saved once, however many objects use it."""
    if (address, size) not in _memory:
        _memory[address, size] = owner, Recipe(read_block, Block.of(size, lambda: [bytes_at(address, size)]))
    return _memory[address, size][1]


def read_block(block: StoredBlock) -> Any:
    numpy = imported("numpy")
    if Loading.trial:
        return numpy.frombuffer(block.view(), "u1")
    data = numpy.empty(block.size, "u1")
    block.fill(memoryview(data))
    return data


@adapter("numpy.ndarray")
def _for_array(obj: Any) -> Recipe | None:
    """Save the memory that underlies an array once, and save the array as a view of that memory."""
    numpy = imported("numpy")
    array, root = numpy.ndarray.view(obj, numpy.ndarray), obj
    while isinstance(root.base, numpy.ndarray):
        root = root.base
    whole = numpy.ndarray.view(root, numpy.ndarray)
    if not array.nbytes or array.dtype.hasobject or whole.dtype.hasobject:
        return None
    if not whole.transpose(sorted(range(whole.ndim), key=lambda axis: -whole.strides[axis])).flags.c_contiguous:
        whole = array = array.copy()
    address = whole.ctypes.data
    if isinstance(root, numpy.memmap) and root.filename and root.mode != "c":
        root.flush()
        mode = "r" if root.mode == "r" else "r+"  # Opening it with "w+" again would empty the file.
        recipe = Recipe(_map_file, str(root.filename), mode, root.offset, root.nbytes)
        memory = _memory.setdefault((address, whole.nbytes), (root, recipe))[1]
    else:
        memory = shared_memory(whole, address, whole.nbytes)
    layout = (array.dtype, array.ctypes.data - address, array.flags.writeable, *array.shape, *array.strides)
    recipe = Recipe(new_array, type(obj), memory, *layout)
    if isinstance(obj, numpy.memmap):
        return recipe.trusted()
    return with_attributes(recipe, obj)


def _map_file(path: str, mode: str, offset: int, size: int) -> Any:
    return imported("numpy").memmap(path, "u1", "c" if Loading.trial else mode, offset, (size,))


def new_array(kind: Any, memory: Any, dtype: Any, offset: int, writeable: bool, *shape_and_strides: int) -> Any:
    numpy, axes = imported("numpy"), len(shape_and_strides) // 2
    array = numpy.ndarray.__new__(kind, shape_and_strides[:axes], dtype, memory, offset, shape_and_strides[axes:])
    if issubclass(kind, numpy.memmap):
        array.__array_finalize__(memory)
    if not writeable:
        numpy.ndarray.setflags(array, write=False)
    return array


@describer("numpy.ndarray")
def _describe_array(obj: Any) -> object:
    """The bytes themselves are compared by their block's checksum."""
    array = imported("numpy").ndarray.view(obj, imported("numpy").ndarray)
    return array.dtype.str, array.shape


@adapter("pandas._libs.internals.BlockValuesRefs")
def _for_block_references(references: Any) -> Recipe:
    return Recipe(type(references))


@adapter("pandas._libs.internals.BlockPlacement")
def _for_block_placement(placement: Any) -> Recipe:
    return Recipe(type(placement), placement.indexer)


@adapter("pandas.core.internals.blocks.Block")
def _for_block(block: Any) -> Recipe | None:
    """Pickle forgets which frames share memory, so that writing to one would change the other."""
    if not hasattr(block, "refs"):
        return None
    options = {"placement": block.mgr_locs, "ndim": block.ndim, "refs": block.refs}
    return Recipe(call_with, type(block), (block.values,), options).trusted()


@adapter("pandas.core.indexes.base.Index", "pandas.Index")
def _for_index(index: Any) -> Recipe:
    return by_own_pickling(index).then(_note_shared_memory, when=IF_POSSIBLE)


def _note_shared_memory(index: Any) -> None:
    index._references.add_index_reference(index)


setting("numpy", "errors", lambda numpy: numpy.geterr(), lambda numpy, errors: numpy.seterr(**errors))
setting(
    "numpy.random",
    "state",
    lambda random: random.get_state(legacy=False),
    lambda random, state: random.set_state(state),
    only_if_untouched=True,
)
