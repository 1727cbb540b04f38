"""Compare the kernel's modules with the survey of a clean import, and make the same changes in a new kernel."""

from __future__ import annotations

import collections
import functools
import sys
import threading
from typing import Any, NamedTuple

from . import survey
from .anatomy import (
    MAPPINGS,
    SEQUENCES,
    add_items,
    class_dict,
    clear_items,
    delete_attribute,
    instance_dict,
    is_class,
    is_module,
    is_users_module,
    items,
    layout_of,
    set_attributes,
)
from .recipe import Recipe, is_inline

DELETED = object()
CONTENTS = ("contents",)  # The label of a change that replaces all of a collection's items.


class Place(NamedTuple):
    """Where an object is found: under `label` in the object at `parent`, or in `sys.modules` if there is no parent."""

    obj: Any
    parent: Place | None
    label: Any
    owner: str
    """The module that the object belongs to."""

    def labels(self) -> list[Any]:
        return [*self.parent.labels(), self.label] if self.parent else [self.label]


class Change(NamedTuple):
    holder: Place
    label: Any
    value: Any
    is_new: bool

    @property
    def name(self) -> str:
        """The change's name for the user, such as `config.SETTINGS['epochs']`."""
        first, *rest = [*self.holder.labels(), self.label]
        return str(first) + "".join(map(_spelled, rest))

    def recipe(self) -> Recipe:
        holder, label = self.holder.obj, self.label
        if label == CONTENTS:
            return Recipe(_replace_items, holder, items(holder))
        if self.value is DELETED:
            return Recipe(_delete, holder, label)
        if type(label) is tuple and label[0] in ("key", "named"):
            return Recipe(add_items, holder, _key(holder, label), self.value)
        return Recipe(_put, holder, label, self.value)


def _spelled(label: Any) -> str:
    if type(label) is tuple:
        return f"[{label[1]!r}]" if label[0] in ("key", "named") else f".{label[1]}" if len(label) > 1 else ""
    return f".{label}" if type(label) is str else f"[{label}]"


class Comparison:
    def __init__(self, table: survey.Table) -> None:
        roots, self._entries = table
        self.modules = set(roots)
        """The names of the modules that a new process could import."""
        self.places: dict[int, Place] = {}
        """The objects that a new process has too, by id."""
        self.counterparts: dict[int, Place] = {}
        """Objects in the user's modules that cannot be compared, but that an import replaces with their like."""
        self.changes: list[Change] = []
        self._indexes: dict[int, int] = {}
        self._taken: set[int] = set()
        self._replaced: set[int] = set()
        self._queue: collections.deque[tuple[Place, int, dict[Any, Any]]] = collections.deque()
        self._doubtful: collections.deque[tuple[Place, Any, Any, Any]] = collections.deque()
        self._is_users = functools.cache(is_users_module)
        modules = {name: module for name, module in survey.surveyed_modules().items() if name in roots}
        self._opaque = survey.opaque_objects()
        for users in (False, True):
            for name, module in modules.items():
                if self._is_users(name) == users and id(module) not in self.places:
                    self._pair(Place(module, None, name, name), roots[name], survey.members(module, users))
            self._run()

    def _run(self) -> None:
        """Pair the objects that look alike first. Otherwise `mode = Mode.B` could pair B with the clean import's A."""
        while self._queue or self._doubtful:
            if self._queue:
                self._compare(*self._queue.popleft())
            else:
                self._compare_member(*self._doubtful.popleft(), at_last=True)

    def _pair(self, place: Place, index: int, members: dict[Any, Any]) -> None:
        self.places[id(place.obj)], self._indexes[id(place.obj)] = place, index
        self._taken.add(index)
        self._queue.append((place, index, members))

    def _compare(self, place: Place, index: int, members: dict[Any, Any]) -> None:
        clean = self._entries[index]
        in_library = layout_of(type(place.obj)).native in SEQUENCES and not self._is_users(place.owner)
        if in_library and _reordered(members, clean):
            return
        alike = _lookalikes(members, clean) if in_library else set()
        for label, value in members.items():
            if label in alike:
                continue
            if label not in clean:
                self._changed(place, label, value, is_new=True)
            elif type(clean[label]) is tuple:
                self._compare_member(place, label, value, clean[label])
            elif not _same_value(value, clean[label]):
                self._changed(place, label, value)
        for label in clean.keys() - members.keys():
            self._changed(place, label, DELETED)

    def _compare_member(self, holder: Place, label: Any, value: Any, clean: Any, at_last: bool = False) -> None:
        described, index = clean
        if described == survey.IGNORED:
            return
        if described == survey.OPAQUE:
            # A user's module may have been edited to import another module under the same name.
            if id(value) not in self._opaque or (is_module(value) and self._is_users(holder.owner)):
                self._changed(holder, label, value)
            return
        if id(value) in self._indexes:
            if self._indexes[id(value)] != index and type(value) not in (tuple, frozenset):
                self._changed(holder, label, value)
            return
        if index == survey.LEAF and survey.simple_signature(value) == described:
            if id(value) not in self.places:
                self.places[id(value)] = Place(value, holder, label, holder.owner)
            return
        if is_inline(value) or id(value) in self._opaque:
            self._changed(holder, label, value)
            return
        owner = survey.owner_of(value, holder.owner)
        users, place = self._is_users(owner), Place(value, holder, label, owner)
        if survey.signature(value, users) != described or index in self._taken:
            self._changed(holder, label, value)
        elif survey.is_unmatchable(described):
            self.counterparts.setdefault(id(value), place)
            self._changed(holder, label, value)
        elif index == survey.LEAF:
            self.places.setdefault(id(value), place)
        else:
            members = survey.members(value, users)
            if at_last or is_class(value) or _alike(members, self._entries[index]):
                self._pair(place, index, members)
            else:
                self._doubtful.append((holder, label, value, clean))

    def _changed(self, holder: Place, label: Any, value: Any, is_new: bool = False) -> None:
        native = layout_of(type(holder.obj)).native
        if type(label) is int or (type(label) is tuple and label[0] in ("key", "named")):
            if native in (tuple, frozenset):
                return
            if native not in MAPPINGS or self._is_users(holder.owner):
                if id(holder.obj) in self._replaced:
                    return
                self._replaced.add(id(holder.obj))
                label, value, is_new = CONTENTS, holder.obj, False
        self.changes.append(Change(holder, label, value, is_new))


def _same_value(value: Any, clean: Any) -> bool:
    return type(value) is type(clean) and bool(value == clean or repr(value) == repr(clean))


def _reordered(members: dict[Any, Any], clean: dict[Any, Any]) -> bool:
    """Return whether two lists hold the same words. A list made from a set has another order in each process."""
    words = all(type(each) is str for each in (*members.values(), *clean.values()))
    return words and sorted(members.values()) == sorted(clean.values())


def _lookalikes(members: dict[Any, Any], clean: dict[Any, Any]) -> set[Any]:
    """Return the positions of objects that nothing tells apart but their order, which may differ in each process."""
    described = {label: each[0] for label, each in clean.items() if type(each) is tuple and type(label) is int}
    counts = collections.Counter(described.values())
    shared = [label for label in described.keys() & members.keys() if counts[described[label]] > 1]
    return {label for label in shared if survey.signature(members[label], users=False) == described[label]}


def _alike(members: dict[Any, Any], clean: dict[Any, Any]) -> bool:
    return members.keys() == clean.keys() and all(
        type(value) is tuple or _same_value(members[label], value) for label, value in clean.items()
    )


def _key(holder: Any, label: tuple[str, Any]) -> Any:
    if label[0] == "key":
        return label[1]
    return next(key for key in layout_of(type(holder)).native.__iter__(holder) if survey.label_of(key) == label)


def member(holder: Any, label: Any) -> Any:
    """Return what `survey.members` has under a label."""
    layout = layout_of(type(holder))
    if type(label) is str:
        if is_class(holder):
            return class_dict(holder)[label]
        return layout.slots[label].__get__(holder) if label in layout.slots else instance_dict(holder)[label]
    if type(label) is tuple and label[0] == "key" and layout.native in MAPPINGS and label[1] in dict.keys(holder):
        return dict.get(holder, label[1])
    return survey.members(holder, users=True)[label]


def _put(holder: Any, label: Any, value: Any) -> None:
    if type(label) is not tuple:
        set_attributes(holder, label, value)
    elif label[0] == "local":
        threading.local.__getattribute__(holder, "__dict__")[label[1]] = value
    elif label[0] == "context":
        holder.set(value)
    elif label[0] == "cell":
        holder.__closure__[label[1]].cell_contents = value
    else:
        setattr(holder, label[1], value)


def _delete(holder: Any, label: Any) -> None:
    if type(label) is str:
        delete_attribute(holder, label)
    elif label[0] == "key":
        layout_of(type(holder)).native.pop(holder, label[1], None)


def _replace_items(holder: Any, contents: list[Any]) -> None:
    clear_items(holder)
    add_items(holder, *contents)


def register_module(name: str, module: Any) -> None:
    sys.modules[name] = module
