"""Recipes for code: functions, classes and modules that a new process cannot import as they are now."""

from __future__ import annotations

import abc
import contextlib
import functools
import importlib.util
import marshal
import sys
import types
from collections.abc import Iterator
from typing import Any

from .anatomy import (
    attributes,
    class_dict,
    delete_attribute,
    flat,
    instance_dict,
    is_module,
    is_users_class,
    layout_of,
    replace_dict,
    set_attributes,
    written_in_python,
)
from .process import imported
from .recipe import LATE, Recipe, Unsavable, adapter, describer

_FUNCTION_FIELDS = ("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__annotations__")
_GENERATED = (types.MemberDescriptorType, types.GetSetDescriptorType)
_SET_THROUGH_TYPE = ("__module__", "__doc__", "__abstractmethods__", "__annotations__")
_METHODS = (types.FunctionType, staticmethod, classmethod, property)


def import_name(module: str, qualified_name: str) -> Any:
    return functools.reduce(getattr, qualified_name.split("."), imported(module))


def find_by_name(obj: Any, qualified_name: str) -> Recipe | None:
    """Return a recipe that imports the object, if its module has it under that name."""
    module = getattr(obj, "__module__", None)
    for name in [module] if isinstance(module, str) else list(sys.modules):
        if name != "__main__" and is_module(sys.modules.get(name)):
            first, _, rest = qualified_name.partition(".")
            found = instance_dict(sys.modules[name]).get(first)
            with contextlib.suppress(Exception):
                if functools.reduce(getattr, filter(None, rest.split(".")), found) is obj:
                    return Recipe(import_name, name, qualified_name).trusted()
    return None


def for_module(module: Any) -> Recipe:
    recipe = Recipe(_new_module, type(module), instance_dict(module).get("__name__", "")).trusted()
    return recipe.then(replace_dict, instance_dict(module))  # The module's functions have it as their globals.


def _new_module(kind: Any, name: str) -> Any:
    module = types.ModuleType.__new__(kind)
    types.ModuleType.__init__(module, name)
    return module


def for_function(function: Any) -> Recipe:
    recipe = Recipe(_new_function, function.__code__, function.__globals__, function.__name__, function.__closure__)
    for field in _FUNCTION_FIELDS:
        with contextlib.suppress(NameError):  # Python 3.14 evaluates annotations only now.
            if (value := getattr(function, field)) or field == "__module__":
                recipe.then(setattr, field, value)
    return recipe.then(set_attributes, *flat(attributes(function).items()))


def _new_function(code: Any, scope: dict[str, Any], name: str, closure: Any) -> Any:
    return types.FunctionType(code, scope, name, None, closure)


@describer("builtins.function")
def _describe_function(function: Any) -> object:
    return function.__qualname__, function.__code__.co_filename, function.__code__.co_firstlineno


@adapter("builtins.code")
def _for_code(code: Any) -> Recipe:
    return Recipe(_load_code, importlib.util.MAGIC_NUMBER, marshal.dumps(code))


def _load_code(version: bytes, data: bytes) -> Any:
    if version != importlib.util.MAGIC_NUMBER:
        raise ValueError("its code was compiled by another version of Python")
    return marshal.loads(data)


@adapter("builtins.cell")
def _for_cell(cell: Any) -> Recipe:
    recipe = Recipe(types.CellType)
    with contextlib.suppress(ValueError):  # The cell is empty.
        recipe.then(setattr, "cell_contents", cell.cell_contents)
    return recipe


def for_class(kind: Any) -> Recipe:
    """Make an empty class, and copy into it everything that the class statement and the metaclass had put there."""
    if not written_in_python(kind):
        raise Unsavable(f"{kind.__name__} is a class written in C that cannot be imported")
    state = {
        name: value
        for name, value in class_dict(kind).items()
        if not (type(value) in _GENERATED and value.__objclass__ is kind) and name != "_abc_impl"
    }
    body = {name: state[name] for name in ("__module__", "__slots__") if name in state}
    body["__qualname__"] = kind.__qualname__
    recipe = Recipe(_new_class, type(kind), kind.__name__, kind.__bases__, body)
    recipe.then(_keep_only, *class_dict(kind))
    # Methods go first, because the other attributes may be instances that need them in order to be built.
    for name, value in sorted(state.items(), key=lambda item: not issubclass(type(item[1]), _METHODS)):
        recipe.then(_define, name, value)
    if isinstance(kind, abc.ABCMeta):
        registry = abc._get_dump(kind)[0]  # type: ignore[attr-defined]
        recipe.then(_register_subclasses, *filter(None, (reference() for reference in registry)), when=LATE)
    recipe.unchecked = tuple(class_dict(kind).keys() - state.keys())
    return recipe


def _new_class(metaclass: Any, name: str, bases: tuple[Any, ...], body: dict[str, Any]) -> Any:
    """Make a class without running its metaclass's Python code.

    A library's `__init_subclass__` does run if it can, because it may register the class in C. The user's own does not,
    because what it did is saved.
    """
    native = abc.ABCMeta if issubclass(metaclass, abc.ABCMeta) else layout_of(metaclass).native

    def make() -> Any:
        kind = native.__new__(metaclass, name, bases, dict(body))
        layout_of(metaclass).native.__init__(kind, name, bases, dict(body))
        return kind

    ancestors = [each for base in bases for each in base.__mro__ if written_in_python(each)]
    with contextlib.suppress(Exception), _without_subclass_hooks(list(filter(is_users_class, ancestors))):
        return make()
    with _without_subclass_hooks(ancestors):
        return make()


@contextlib.contextmanager
def _without_subclass_hooks(classes: list[Any]) -> Iterator[None]:
    name = "__init_subclass__"
    hooks = {id(kind): (kind, class_dict(kind)[name]) for kind in classes if name in class_dict(kind)}
    for kind, _ in hooks.values():
        delete_attribute(kind, name)
    try:
        yield
    finally:
        for kind, hook in hooks.values():
            set_attributes(kind, name, hook)


def _keep_only(kind: Any, *names: str) -> None:
    for name in class_dict(kind).keys() - {*names, "_abc_impl"}:
        with contextlib.suppress(TypeError):
            delete_attribute(kind, name)


def _define(kind: Any, name: str, value: Any) -> None:
    """Put a value in a class's dictionary, even if the metaclass has a property with that name."""
    metaclasses = [meta for meta in type(kind).__mro__ if meta is not type or name not in _SET_THROUGH_TYPE]
    if any(hasattr(type(class_dict(meta).get(name)), "__set__") for meta in metaclasses):
        instance_dict(kind)[name] = value
        set_attributes(kind, "__module__", class_dict(kind).get("__module__"))  # This empties Python's lookup cache.
    else:
        set_attributes(kind, name, value)


def _register_subclasses(kind: Any, *subclasses: Any) -> None:
    for subclass in subclasses:
        abc.ABCMeta.register(kind, subclass)


@adapter("builtins.method")
def _for_method(method: Any) -> Recipe:
    return Recipe(types.MethodType, method.__func__, method.__self__)


@adapter("builtins.staticmethod", "builtins.classmethod")
def _for_wrapped_method(wrapper: Any) -> Recipe:
    return _for_descriptor(wrapper, wrapper.__func__)


@adapter("builtins.property")
def _for_property(wrapper: Any) -> Recipe:
    fields = (vars(property)[name].__get__(wrapper) for name in ("fget", "fset", "fdel", "__doc__"))
    return _for_descriptor(wrapper, *fields)


def _for_descriptor(wrapper: Any, *args: Any) -> Recipe:
    recipe = Recipe(_new_descriptor, type(wrapper)).then(_initialise_descriptor, *args)
    return recipe.then(set_attributes, *flat(attributes(wrapper).items()))


def _new_descriptor(kind: Any) -> Any:
    return layout_of(kind).native.__new__(kind)


def _initialise_descriptor(wrapper: Any, *args: Any) -> None:
    layout_of(type(wrapper)).native.__init__(wrapper, *args)


@adapter("builtins.getset_descriptor", "builtins.member_descriptor")
def _for_generated_descriptor(descriptor: Any) -> Recipe:
    return Recipe(_class_member, descriptor.__objclass__, descriptor.__name__)


def _class_member(kind: Any, name: str) -> Any:
    return class_dict(kind)[name]
