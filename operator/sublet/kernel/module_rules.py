"""Decide which changes in modules are settings to carry over, and which are only a library's own working state.

A new process must not be told that it has already started a thread or loaded a driver. Python does not mark such state,
so these rules go by how a library's code uses a global, and by names.
"""

from __future__ import annotations

import dis
import functools
import os
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from . import survey
from .anatomy import (
    attributes,
    class_dict,
    instance_dict,
    is_class,
    is_library_file,
    is_module,
    is_users_class,
    is_users_module,
    items,
    layout_of,
)
from .module_changes import CONTENTS, DELETED, Change
from .plain_data import ADDRESSES

_WORKING_STATE = re.compile(
    r"cache|memo(?!ry)|intern|lock|mutex|thread(?!_?local|s)|pool|executor|(^|_)pid|init(iali[sz]ed|_done|ed)|loaded"
    r"|imported|patched|installed|registered$|started|warned|session|singleton|instances?$|available|cuda|gpu|nccl"
    r"|finaliz|^_hash|^_.*client$|_handlerList|^_handlers$|loggerMap|backend_mod",
    re.IGNORECASE,
)
_TESTS = ("POP_JUMP", "JUMP_IF")
_LOAD_NONE = ("LOAD_CONST", None)
_LOOKAHEAD = 4


def is_users(change: Change) -> bool:
    """Return whether a change is in the user's own module, or puts the user's own code into a library."""
    values = items(change.value) if change.label == CONTENTS else [change.value]
    return is_users_module(change.holder.owner) or any(map(is_users_code, values))


def is_users_code(value: Any, depth: int = 2) -> bool:
    kind = type(value)
    if kind is types.FunctionType and not is_library_file(value.__code__.co_filename):
        return is_users_module(value.__globals__.get("__name__"))
    if is_users_class(value if is_class(value) else kind):
        return True
    if not depth or is_class(value) or is_module(value):
        return False
    wrapped = (getattr(value, name, None) for name in ("__func__", "fget", "func") if name in class_dict(kind))
    closure = survey.members(value, users=True).values() if kind is types.FunctionType else ()
    return any(is_users_code(each, depth - 1) for each in (*wrapped, *closure))


def is_public(change: Change) -> bool:
    """Return whether a user could have made the change by assigning to a module's or a class's public attribute."""
    direct = is_module(change.holder.obj) or is_class(change.holder.obj)
    return direct and type(change.label) is str and not re.search(r"(^|\.)_", change.name)


def is_carried(change: Change, variables: set[int]) -> bool:
    """`variables` has the ids of the values of the user's variables."""
    holder, label, value = change.holder, change.label, change.value
    if is_users_module(holder.owner):
        return not (type(label) is str and label.startswith("__") and re.search(r"_\d+(_|$)|^__import_", label))
    if (is_module(value) and is_module(holder.obj) and change.is_new) or _belongs_to_host(value):
        return False  # An import sets this, or the new kernel does.
    names = [each[1] if type(each) is tuple and each[0] == "local" else each for each in (*holder.labels()[1:], label)]
    # Such changes come from the order of a set, which differs in each process, and would land on the wrong item.
    by_position = type(label) is not str and any(type(name) is int for name in names)
    if (by_position or any(str(name).startswith("__") for name in names)) and not is_users(change):
        return False
    working = any(_WORKING_STATE.search(name) for name in names if type(name) is str)
    if survey.is_runtime(holder.owner):
        direct = type(label) is str and (is_module(holder.obj) or is_class(holder.obj))
        return direct and not working and (is_users(change) or (holder.owner == "builtins" and _is_variable(label)))
    if id(holder.obj) in variables and not (is_module(holder.obj) or is_class(holder.obj) or type(label) is str):
        return True
    if is_module(holder.obj) and type(label) is str and (writers := _writers(holder.owner).get(label)):
        # A function that takes no argument and sets a constant is a switch, such as `disable_caching`.
        switch = (
            not re.search("init|load|start|import|regist|install|patch", label, re.IGNORECASE) and type(value) is bool
        )
        return not all(writers) and (switch or not working) and not _is_process_value(value)
    if working or _is_process_value(value):
        return is_users(change) and type(label) is str
    if type(label) is tuple and label[0] == "key" and _is_process_value(label[1]):
        return False
    return value is not DELETED or type(label) is not str or is_public(change)


def _is_variable(name: str) -> bool:
    return not name.startswith("_") and name not in ("input", "display", "get_ipython", "open", "exit", "quit")


def _is_process_value(value: object) -> bool:
    return type(value) is int and (value in ADDRESSES or (value == os.getpid() and value > 1000))


def _belongs_to_host(value: Any) -> bool:
    """Return whether a value is part of the code that runs the kernel, or one of that code's loggers."""
    code = value.__func__ if type(value) is types.MethodType else value
    owner = survey.owner_of(code if type(code) is types.FunctionType or is_class(code) else type(code), "")
    if owner.partition(".")[0] in survey.HOST - {"__main__", "__mp_main__"}:
        return True
    ancestry = layout_of(type(value)).ancestry
    if "logging.Logger" in ancestry:
        return value.name.partition(".")[0] in {*survey.HOST, "IPKernelApp", "traitlets", "Comm", "asyncio"}
    return "logging.PlaceHolder" in ancestry


@functools.cache
def _writers(module: str) -> dict[str, list[bool]]:
    """For each global that the module's functions assign, return whether each of them only initialises it.

    Such a function first tests whether the global is set, or is private and takes no argument.
    """
    found: dict[str, list[bool]] = {}
    for code in _code_in(sys.modules[module]):
        instructions, tested = list(dis.get_instructions(code)), set()
        for index, instruction in enumerate(instructions):
            if instruction.opname == "LOAD_GLOBAL" and _is_tested(instructions[index + 1 : index + _LOOKAHEAD]):
                tested.add(instruction.argval)
            elif instruction.opname == "STORE_GLOBAL":
                takes_nothing = not (code.co_argcount or code.co_kwonlyargcount)
                lazy = instruction.argval in tested or (takes_nothing and code.co_name.startswith("_"))
                found.setdefault(instruction.argval, []).append(lazy)
    return found


def _is_tested(following: list[dis.Instruction]) -> bool:
    for instruction in following:
        if instruction.opname.startswith(_TESTS):
            return True
        if instruction.opname not in ("IS_OP", "TO_BOOL") and (instruction.opname, instruction.argval) != _LOAD_NONE:
            return False
    return False


def _code_in(module: Any) -> Iterator[types.CodeType]:
    scope = instance_dict(module)
    values = list(scope.values())
    values += [each for kind in filter(is_class, values) for each in attributes(kind).values()]
    for value in values:
        for _ in range(4):
            own = type(value) is types.FunctionType and value.__globals__ is scope
            if own and dis.opmap["STORE_GLOBAL"] in value.__code__.co_code[::2]:
                yield value.__code__
            value = (
                value.__func__ if type(value) in (staticmethod, classmethod) else attributes(value).get("__wrapped__")
            )
            if value is None:
                break
