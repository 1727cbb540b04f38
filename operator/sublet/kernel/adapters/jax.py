"""JAX's arrays, devices, configuration and registry of tree classes."""

from __future__ import annotations

import contextlib
from typing import Any

from ..anatomy import ATOMS, is_users_class
from ..blocks import Block, StoredBlock
from ..process import imported
from ..recipe import Recipe, adapter, describer, same
from ..settings import setting
from .numpy import read_block

_ARRAYS = ("jaxlib._jax.ArrayImpl", "jaxlib.xla_extension.ArrayImpl")


@adapter(*_ARRAYS)
def _for_array(array: Any) -> Recipe:
    if array.is_deleted():
        return Recipe(_deleted_array, array.dtype).trusted()

    def chunks() -> list[Any]:
        # JAX keeps the host copy of a GPU array for as long as that array lives, so take it from a short-lived one.
        on_host = all(device.platform == "cpu" for device in array.devices())
        return [imported("numpy").ascontiguousarray(array if on_host else array.copy()).reshape(-1).view("u1")]

    spread = array.sharding if type(array.sharding).__name__ != "SingleDeviceSharding" else None
    return Recipe(_new_array, Block.of(array.nbytes, chunks), array.dtype, array.shape, array.weak_type, spread)


def _new_array(block: StoredBlock, dtype: Any, shape: tuple[int, ...], weak_type: bool, sharding: Any) -> Any:
    """An array on one device goes to the default device, which is the GPU whenever there is one."""
    array = imported("jax").device_put(read_block(block).view(dtype).reshape(shape), sharding)
    return imported("jax._src.lax.lax")._convert_element_type(array, dtype, weak_type=True) if weak_type else array


def _deleted_array(dtype: Any) -> Any:
    array = imported("jax").numpy.zeros((), dtype)
    array.delete()
    return array


@describer(*_ARRAYS)
def _describe_array(array: Any) -> object:
    return array.dtype, array.shape, array.weak_type


@adapter("jaxlib._jax.Device", "jaxlib.xla_extension.Device")
def _for_device(device: Any) -> Recipe:
    default = imported("jax").default_backend()
    return Recipe(_find_device, None if device.platform == default else device.platform, device.id).trusted()


def _find_device(platform: str | None, index: int) -> Any:
    """A device of the default platform is the CPU while the GPUs are lent, and a GPU again afterwards."""
    return imported("jax").devices(platform)[index]


@adapter("jaxlib._jax.Client", "jaxlib.xla_extension.Client")
def _for_backend(client: Any) -> Recipe:
    return Recipe(getattr, client.local_devices()[0], "client").trusted()


@adapter("jaxlib._jax.Traceback", "jaxlib.xla_extension.Traceback")
def _for_traceback(_: object) -> Recipe:
    """JAX notes where each operation was traced, only for its error messages, and accepts None instead."""
    return Recipe(same, None).trusted()


def _configuration(jax: Any) -> dict[str, Any]:
    return {name: value for name, value in jax.config.values.items() if type(value) in ATOMS and "platform" not in name}


def _configure(jax: Any, values: dict[str, Any]) -> None:
    current = jax.config.values
    for name in values.keys() & current.keys():
        if current[name] != values[name]:
            jax.config.update(name, values[name])


def _tree_classes(tree_util: Any) -> list[Any] | None:
    found = [
        (kind, entry.to_iter, entry.from_iter) for kind, entry in tree_util._registry.items() if is_users_class(kind)
    ]
    return found or None


def _register_tree_classes(tree_util: Any, entries: list[Any]) -> None:
    for kind, flatten, unflatten in entries:
        fields = _free_variables(flatten)
        with contextlib.suppress(ValueError):  # Its base class has registered it again already.
            if "data_fields" in fields:  # Registering it in the same way keeps the fields' names in paths.
                tree_util.register_dataclass(kind, list(fields["data_fields"]), list(fields["meta_fields"]))
        if kind not in tree_util._registry:
            tree_util.register_pytree_node(kind, flatten, unflatten, fields.get("flatten_with_keys"))


def _free_variables(function: Any) -> dict[str, Any]:
    cells = getattr(function, "__closure__", None) or ()
    return {name: cell.cell_contents for name, cell in zip(function.__code__.co_freevars, cells)} if cells else {}


setting("jax", "config", _configuration, _configure, early=True)
setting("jax._src.tree_util", "registered_classes", _tree_classes, _register_tree_classes)
