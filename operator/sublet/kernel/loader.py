"""Make the calls that a save lists, and compare the results with the objects that were saved.

Each save holds a copy of this package, and is always loaded by that copy. So the records may change between releases.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import os
import pickle
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

from . import adapters, environment  # noqa: F401
from .blocks import BlockFile, StoredBlock, checksum
from .comparison import FAILED, difference
from .process import PACKAGE, Loading, describe, imported, process_state, shell, spare_memory
from .store import read_json, read_manifest

# A record is an operation, the number of its object, a function, and that function's arguments.
MAKE, STEP, OPTIONAL_STEP, BLOCK, CYCLE, ROOT, EXPECT = range(7)


class Outcome(NamedTuple):
    failed: dict[int, str]
    """For each root that was not loaded, by its index, the error."""
    differing: dict[int, str]
    culprits: dict[int, str]
    """The objects that failed themselves, and not because something that they hold did, by their numbers."""
    altered: list[int]
    """The objects that differ themselves."""


@functools.cache
def _builder(name: str) -> Any:
    module, _, function = name.rpartition(".")
    return getattr(imported(f"{PACKAGE}.{module}"), function)


class Loader:
    def __init__(self, folder: str, stem: str, record: dict[str, Any], namespace: dict[str, Any]) -> None:
        self._path, self._roots, self._namespace = os.path.join(folder, stem), record["roots"], namespace
        self.objects: list[Any] = [FAILED] * record["objects"]
        self._culprits: dict[int, str] = {}
        self._errors: dict[int, str] = {}
        self._differences: dict[int, str] = {}
        self._repeated: dict[int, Any] = {root["number"]: None for root in self._roots if root["kind"] == "setting"}
        self._bound: list[int] = []

    def load(self, progress: Callable[[int], None] = lambda index: None) -> Outcome:
        """Set each variable that the namespace lacks. `progress` is told the index of each root before it is loaded."""
        progress(0)
        with open(self._path + ".buffers", "rb") as buffers, without_collecting():
            blocks, settled = BlockFile(buffers), False
            for operation, number, function, args in self._records():
                if operation == EXPECT:
                    if not settled:
                        self._settle()
                        settled = True
                    self._compare(number, args)
                elif operation == ROOT:
                    self._bind(function)
                    progress(function + 1)
                elif operation == BLOCK:
                    self.objects[number] = StoredBlock(blocks, *args)
                elif operation == CYCLE:
                    self._errors[number] = self._culprits[number] = "it needs itself in order to be built"
                else:
                    self._call(operation, number, function, args)
            if not settled:
                self._settle()
        return self._outcome()

    def _records(self) -> Iterator[tuple[int, int, Any, Any]]:
        with open(self._path + ".pickle", "rb") as file:
            while file.peek(1):
                yield from pickle.load(file)

    def _decode(self, value: Any) -> Any:
        if type(value) is tuple:
            return self.objects[value[0]]
        if type(value) is list:
            address = id(self.objects[value[0]])
            return address if value[1] is None else f"{address}{value[1]}"
        return value

    def _call(self, operation: int, number: int, function: Any, args: Any) -> None:
        errors, objects = self._errors, self.objects
        if errors:
            failed = next((each for each in (number, *_needs(function, args)) if each in errors), None)
            if failed is not None:
                if operation != OPTIONAL_STEP:
                    errors.setdefault(number, errors[failed])
                return
        try:
            called = _builder(function) if type(function) is str else objects[function]
            values = [value if type(value) not in (tuple, list) else self._decode(value) for value in args]
            if operation != MAKE:
                called(objects[number], *values)
                return
            if number in self._repeated:
                self._repeated[number] = (called, values)
            objects[number] = called(*values)
        except MemoryError:
            if Loading.trial:
                raise
            errors[number] = "there is too little memory"
        except Exception as error:
            if operation != OPTIONAL_STEP:  # The comparison shows whether an optional step was needed.
                errors[number] = self._culprits[number] = describe(error)

    def _bind(self, index: int) -> None:
        """Set a variable at once, because the code that builds the next one may use it."""
        root = self._roots[index]
        if root["kind"] != "setting" and root["number"] not in self._errors and root["name"] not in self._namespace:
            self._namespace[root["name"]] = self.value(index)
            self._bound.append(index)
            if root["kind"] == "hidden":
                shell().user_ns_hidden[root["name"]] = self.value(index)

    def value(self, index: int) -> Any:
        return self.objects[self._roots[index]["number"]]

    def _settle(self) -> None:
        """Apply the settings once more, because building objects advances counters and random generators."""
        for number, call in self._repeated.items():
            if call:
                try:
                    call[0](*call[1])
                    self._errors.pop(number, None)
                except Exception as error:
                    self._errors[number] = describe(error)
        for number in self._errors:
            self.objects[number] = FAILED

    def _compare(self, number: int, expected: Any) -> None:
        if number not in self._errors and (found := difference(self.objects[number], expected, self._decode)):
            self._differences[number] = found

    def _outcome(self) -> Outcome:
        errors, differences = self._errors, self._differences
        if errors or differences:
            needed_by, held_by = collections.defaultdict(list), collections.defaultdict(list)
            for operation, number, function, args in self._records():
                for child in _needs(function, args) if operation <= OPTIONAL_STEP else ():
                    held_by[child].append(number)
                    if operation != OPTIONAL_STEP:
                        needed_by[child].append(number)
            errors, differences = _spread(errors, needed_by), _spread(differences, held_by)
        for index in self._bound:
            if self._roots[index]["number"] in errors:
                del self._namespace[self._roots[index]["name"]]
        numbers = [root["number"] for root in self._roots]
        return Outcome(
            {index: errors[number] for index, number in enumerate(numbers) if number in errors},
            {index: differences[number] for index, number in enumerate(numbers) if number in differences},
            self._culprits,
            list(self._differences),
        )


def _needs(function: Any, args: Any) -> list[int]:
    return [value[0] for value in args if type(value) is tuple] + ([function] if type(function) is int else [])


def _spread(problems: dict[int, str], holders: dict[int, list[int]]) -> dict[int, str]:
    found, queue = dict(problems), collections.deque(problems)
    while queue:
        child = queue.popleft()
        for holder in holders.get(child, ()):
            if holder not in found:
                found[holder] = found[child]
                queue.append(holder)
    return found


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Pause the garbage collector, which would otherwise take most of the time while many objects are made."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _low_memory(folder: str, gpu_bytes: int) -> bool:
    """Return whether the GPU data would take over half of the memory that is left once the rest is loaded."""
    unloaded = sum(entry.stat().st_size for entry in os.scandir(folder) if entry.name.endswith(".buffers"))
    try:
        return bool(gpu_bytes and unloaded + gpu_bytes > spare_memory())
    except OSError:  # This is not Linux.
        return False


def load_kernel(folder: str, stem: str, namespace: dict[str, Any], untouched: bool) -> list[str]:
    """Load one kernel's state, and return what is not as it was. No variable that is already set is replaced.

    The working directory, the history and the random state are set only if the kernel is `untouched` by its user.
    """
    record = read_json(folder, stem + ".json")
    if checksum(os.path.join(folder, stem + ".pickle")) != record["crc32"]:
        raise ValueError("the saved variables are damaged")
    Loading.untouched, Loading.low_memory = untouched, _low_memory(folder, record["gpu_bytes"])
    problems = [f"{name} ({cause})" for name, cause in environment.apply(record["environment"]).items()]
    loader = Loader(folder, stem, record, namespace)
    outcome = loader.load()
    for index, root in enumerate(record["roots"]):
        problem = outcome.failed.get(index) or outcome.differing.get(index)
        if not problem and root["kind"] == "variable" and namespace.get(root["name"]) is not loader.value(index):
            problems.append(f"{root['name']} (set again since the restart; the newer value was kept)")
        elif problem and root["promised"]:
            problems.append(f"{root['name']} ({problem})")
    process_state().setdefault("allowed", []).extend(record["allowed"])
    return problems


def load(folder: str, namespace: dict[str, Any], notebook: str | None) -> None:
    kernels = read_manifest(folder)["kernels"]
    known = {kernel["stem"]: [kernel["id"]] + [session["path"] for session in kernel["sessions"]] for kernel in kernels}
    stems = [stem for stem, names in known.items() if notebook is None or notebook in names]
    if len(stems) != 1:
        raise ValueError(f"pass one of these after globals(): {[names[-1] for names in known.values()]}")
    for problem in load_kernel(folder, stems[0], namespace, untouched=True):
        print("Not loaded:", problem)
