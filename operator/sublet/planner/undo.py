"""Lets the planner try a change, look at the result, and then keep the change or take it back.

    with capacity.log.trial() as trial:
        candidates.take(victim)
        if place(capacity, job, Horizon.AFTER_TERMINATIONS):
            trial.commit()

Everything that changes during a cycle records its changes in one log: the room on nodes, quotas, neighbors, loans,
candidates, reservations and the plan. A cached answer that depends on any of these must be recorded too.
"""

from collections.abc import Callable, MutableMapping
from typing import Any, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class UndoLog:
    """Remembers how to reverse each change that is made during a trial. Outside a trial it remembers nothing."""

    def __init__(self) -> None:
        self._entries: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self._depth = 0

    def trial(self) -> "Trial":
        """Starts a trial, for use in a `with` statement. Trials can be nested."""
        return Trial(self)

    def record(self, undo: Callable[..., object], *arguments: Any) -> None:
        """Notes that `undo(*arguments)` reverses a change. That call must not record anything itself."""
        if self._depth:
            self._entries.append((undo, arguments))

    def put(self, mapping: MutableMapping[_Key, _Value], key: _Key, value: _Value) -> None:
        if key in mapping:
            self.record(mapping.__setitem__, key, mapping[key])
        else:
            self.record(mapping.__delitem__, key)
        mapping[key] = value

    def delete(self, mapping: MutableMapping[_Key, _Value], key: _Key) -> None:
        """Deletes a key if it is there. An undo puts it back at the end, so do not rely on the mapping's order."""
        if key in mapping:
            self.record(mapping.__setitem__, key, mapping.pop(key))

    def append(self, items: list[_Value], item: _Value) -> None:
        items.append(item)
        self.record(items.pop)

    def assign(self, owner: object, attribute: str, value: object) -> None:
        self.record(setattr, owner, attribute, getattr(owner, attribute))
        setattr(owner, attribute, value)


class Trial:
    """The changes made inside a `with` block. They are undone at its end, unless `commit` was called.

    An exception undoes them in any case. Committed changes still belong to the enclosing trial, if there is one.
    """

    __slots__ = ("_log", "_start", "committed")

    def __init__(self, log: UndoLog) -> None:
        self._log, self._start, self.committed = log, len(log._entries), False

    def commit(self) -> None:
        self.committed = True

    def __enter__(self) -> "Trial":
        self._log._depth += 1
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        log, entries = self._log, self._log._entries
        if error or not self.committed:
            while len(entries) > self._start:
                undo, arguments = entries.pop()
                undo(*arguments)
        log._depth -= 1
        if not log._depth:
            entries.clear()
