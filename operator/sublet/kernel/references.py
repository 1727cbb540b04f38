"""Recipes for the objects that a new kernel already has. They are found again, because a copy would not be the same."""

from __future__ import annotations

import sys
import types
from typing import Any

from . import survey
from .anatomy import instance_dict, is_class, is_module, is_users_module, written_in_python
from .definitions import find_by_name
from .module_changes import Comparison, Place, member
from .process import imported, shell
from .recipe import Recipe

_EMPTY_MODULE = frozenset({"__name__", "__doc__", "__package__", "__loader__", "__spec__"})


class References:
    def __init__(self, comparison: Comparison | None) -> None:
        """Without a comparison, only modules and what they define are found, by name."""
        self._places = comparison.places if comparison else {}
        self._counterparts = comparison.counterparts if comparison else {}
        self._changed = {id(change.value) for change in comparison.changes} if comparison else set()
        self._surveyed = comparison.modules if comparison else set()
        self._host = {id(obj): name for name, obj in survey.host_objects().items()}
        modules = [(name, module) for name, module in list(sys.modules.items()) if is_module(module)]
        self.unimportable = {
            name: module for name, module in modules if comparison and self._is_unimportable(name, module)
        }
        """The user's modules that a new process cannot import. They are saved like the notebook's own code."""
        modules.sort(key=lambda entry: instance_dict(entry[1]).get("__name__") == entry[0])
        self._modules = {id(module): name for name, module in modules if name not in self.unimportable}
        self._globals = {id(instance_dict(module)): module for name, module in modules if id(module) in self._modules}

    def _is_unimportable(self, name: str, module: Any) -> bool:
        made_in_a_cell = instance_dict(module).keys() <= _EMPTY_MODULE
        return name not in self._surveyed and name not in survey.HOST and (is_users_module(name) or made_in_a_cell)

    def ids(self) -> list[int]:
        """Return the ids of the objects that may be found again, apart from code."""
        return [*self._host, *self._globals, *self._places]

    def recipe_for(self, obj: Any) -> Recipe | None:
        key = id(obj)
        if key in self._host:
            return Recipe(_host_object, self._host[key]).trusted()
        if key in self._modules:
            return Recipe(imported, self._modules[key]).trusted()
        if key in self._globals:
            return Recipe(instance_dict, self._globals[key]).trusted()
        if key in self._places:
            return _at(self._places[key])
        if is_class(obj) or type(obj) is types.FunctionType:
            module = obj.__module__
            # A library's code that the survey did not reach is found by name too, unless it was put there later.
            users = is_users_module(module) and module in self._surveyed
            compared = users or key in self._changed or (isinstance(module, str) and module in self.unimportable)
            if not compared or (is_class(obj) and not written_in_python(obj)):
                return find_by_name(obj, obj.__qualname__)
        return None

    def counterpart_of(self, obj: Any) -> Recipe | None:
        """For an object that cannot be saved, return the one that importing the user's module makes in its place."""
        return _at(self._counterparts[id(obj)]) if id(obj) in self._counterparts else None


def _at(place: Place) -> Recipe:
    assert place.parent
    return Recipe(_find, place.parent.obj, place.label, _identity(place.obj)).trusted()


def _identity(obj: Any) -> str:
    return str(obj.__qualname__ if is_class(obj) or type(obj) is types.FunctionType else type(obj).__qualname__)


def _find(holder: Any, label: Any, identity: str) -> Any:
    found = member(holder, label)
    if _identity(found) != identity:
        raise LookupError(f"its module no longer has a {identity} at {label}")
    return found


def _host_object(name: str) -> Any:
    found = survey.host_objects()[name]
    # A trial's shell has no kernel, so this gives it something that has the methods which objects hold.
    return imported("unittest.mock").Mock() if found is None and not hasattr(shell(), "kernel") else found
