"""Save one kernel's state into a folder that `store.prepare` has made: write it, load it, compare, and repair."""

from __future__ import annotations

import contextlib
import errno
import os
import pickle
import shutil
import signal
import threading
import time
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

from . import adapters, environment, findings, plain_data, referenced_files, roots, user_state
from .anatomy import layout_of
from .blocks import Block, Room, Sink, checksum, private_file
from .findings import Finding
from .graph import Graph
from .instances import Options, can_be_copied
from .loader import without_collecting
from .module_changes import Comparison
from .process import Saving, process_state, shell, spare_memory
from .recipe import Unsavable
from .references import References
from .store import DISK_RESERVE, delete_spares, write_json
from .trial import Trial, Unfinished
from .writer import Writer

_MAX_TRIALS = 4
_TRIAL_SECONDS = 120  # However small the save, importing large libraries from a network volume is slow.
_SUFFIXES = (".pickle", ".buffers", ".json", ".json.partial")


class Refused(BaseException):
    """Ends the save. It is not an Exception, so that a user's pickling code cannot swallow a time-out."""

    def __init__(self, reason: str, cause: str, blocking: list[str] | None = None) -> None:
        self.reason, self.cause, self.blocking = reason, cause, blocking or []


def save(folder: str, stem: str, strict: bool, seconds: float) -> dict[str, Any]:
    """Write STEM.pickle, STEM.buffers and STEM.json. Return what was `skipped`, or the `reason` for a failure.

    A `strict` save fails if anything would differ, unless that is harmless or the user has allowed it.
    """
    process_state()["offered"] = True  # This kernel has no need to be offered its own save.
    attempt = _Save(folder, stem, strict, time.monotonic() + seconds)
    try:
        with _time_limit(seconds), without_collecting():
            attempt.run()
            return {"skipped": attempt.skipped()[:100], "files": attempt.files}
    except Refused as refusal:
        failure = {"reason": refusal.reason, "cause": refusal.cause, "blocking": refusal.blocking[:100]}
    except KeyboardInterrupt:
        failure = {"reason": "InUse", "cause": "its user interrupted the kernel"}
    except MemoryError:
        failure = {"reason": "NoMemory", "cause": "there is too little memory to save the variables"}
    except OSError as error:
        reason = "NoSpace" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "SaveFailed"
        failure = {"reason": reason, "cause": f"the variables could not be written ({error.strerror or error})"}
    finally:
        attempt.close()
    for suffix in _SUFFIXES:
        with contextlib.suppress(OSError):
            os.remove(os.path.join(folder, stem + suffix))
    return failure


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Time out from inside the kernel. An interrupt from outside might hit a cell that the user has just started."""

    def expire(*_: object) -> None:
        raise Refused("Timeout", "saving took too long")

    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    previous = Saving.displaced_signal_handlers[signal.SIGALRM] = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)


class _Save:
    def __init__(self, folder: str, stem: str, strict: bool, deadline: float) -> None:
        self._folder, self._stem, self._strict, self._deadline = folder, stem, strict, deadline
        self._options = Options()
        self._failures: dict[int, Unsavable] = {}
        self._failed_objects: list[Any] = []  # These are held so that no other object can get one of their ids.
        self._left_out: dict[str, Finding] = {}
        self._findings: dict[str, Finding] = {}
        self._trial: Trial | None = None
        self._unchecked = False
        self.files: list[str] = []

    def close(self) -> None:
        if self._trial:
            self._trial.close()
            self._trial = None

    def run(self) -> None:
        self._environment = environment.capture()
        state = (shell().execution_count, environment.digest(self._environment))
        earlier = process_state().pop("checked", {})
        if earlier.get("state") != state:
            earlier = {}
        self._findings = {name: Finding(*each) for name, each in earlier.get("findings", {}).items()}
        if self._strict and self._blocking():
            process_state()["checked"] = earlier
        else:
            table = earlier.get("table") or self._survey()
            repaired = self._write_and_try(table, earlier)
            if table and not self._unchecked:
                found = {name: tuple(finding) for name, finding in self._findings.items()}
                shape = None if repaired else self._shape()  # Only another trial would find the same repairs.
                process_state()["checked"] = {"state": state, "table": table, "shape": shape, "findings": found}
        if self._strict and (blocking := self._blocking()):
            more = f" and {len(blocking) - 3} more" if len(blocking) > 3 else ""
            raise Refused("UnsavableVariable", f"cannot save {', '.join(blocking[:3])}{more}", blocking)
        self._write_record()

    def _write_and_try(self, table: bytes | None, earlier: dict[str, Any]) -> bool:
        """Return whether anything was repaired.

        `earlier` is the outcome of a check since the last cell. If the same objects are saved, it still holds.
        """
        comparison = Comparison(pickle.loads(zlib.decompress(table))) if table else None
        adapters.pytorch.follow_parameters()
        self._references = References(comparison)
        self._roots, upgraded = roots.collect(comparison, self._references)
        self._left_out.update((name, Finding(why, blocks=True)) for name, why in upgraded.items())
        for attempt in range(1, _MAX_TRIALS + 1):
            began = time.monotonic()
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._write()
            if earlier.get("shape") == self._shape():
                self._findings.update((name, Finding(*each)) for name, each in earlier["findings"].items())
                return False
            if not (table and self._try(_TRIAL_SECONDS + 10 * (time.monotonic() - began), attempt < _MAX_TRIALS)):
                return attempt > 1
        self._give_up_checking({"error": f"in each of {_MAX_TRIALS} attempts"})
        self._write()
        return True

    def _blocking(self) -> list[str]:
        found = self._findings.items()
        return [f"{name} ({each.text})" for name, each in found if each.blocks and not user_state.is_allowed(name)]

    def skipped(self) -> list[str]:
        return [f"{name} ({finding.text})" for name, finding in self._findings.items()]

    def _survey(self) -> bytes | None:
        if not user_state.variables() and not any(user_state.cells()):
            return None
        try:
            report = self._start_trial()
        except Unfinished as ending:
            self._give_up_checking(ending.report)
            self._left_out["modules' settings"] = Finding("they could not be compared with a clean import", False)
            return None
        self._left_out.update((name, Finding(text, blocks=False)) for name, text in report["problems"].items())
        table: bytes = report["table"]
        return table

    def _start_trial(self) -> dict[str, Any]:
        self._trial = Trial(self._folder, self._environment, self._deadline - time.monotonic())
        return self._trial.survey(self._trial_seconds(_TRIAL_SECONDS))

    def _trial_seconds(self, wanted: float) -> float:
        return max(0.0, min(wanted, (self._deadline - time.monotonic()) / 2))

    def _try(self, seconds: float, may_repair: bool) -> bool:
        """Load the save in the trial process, and note what differs. Return whether a repair needs another write."""
        try:
            if not self._trial:
                self._start_trial()
            assert self._trial
            report = self._trial.load(self._folder, self._stem, self._trial_bytes, self._trial_seconds(seconds))
        except Unfinished as ending:
            return self._after_unfinished(ending.report)
        finally:
            self.close()
        concerned = False
        for problems, prefix in ((report["differing"], ""), (report["failed"], "would not load again: ")):
            for index, text in problems.items():
                root = self._written[index]
                if root.promised:
                    leftover = root.kind == "variable" and user_state.is_leftover(root.name)
                    self._findings[root.name] = Finding(prefix + text, blocks=not leftover)
                    concerned = True
        return concerned and may_repair and self._repair(report["culprits"], report["altered"])

    def _repair(self, culprits: dict[int, str], altered: list[int]) -> bool:
        """Copy directly what its own pickling breaks. Whatever else fails to load is replaced by a placeholder."""
        failed_in_bulk = any(plain_data.fills(self._graph.recipes[number]) for number in culprits)
        if self._options.in_bulk and (failed_in_bulk or self._graph.is_held_by_pool(culprits)):
            self._options.in_bulk = False
            return True
        retried = replaced = False
        for number in (*culprits, *altered):
            obj, recipe = self._graph.objects[number], self._graph.recipes[number]
            if recipe.uses_own_pickling and can_be_copied(type(obj)):
                self._options.copied_classes.add(id(type(obj)))
                retried = True
            elif number in culprits:
                self._failures[id(obj)] = Unsavable(f"would not load again: {culprits[number]}")
                self._failed_objects.append(obj)
                replaced = True
        return retried or (replaced and not (self._strict and self._blocking()))

    def _after_unfinished(self, report: dict[str, Any]) -> bool:
        index = report.get("loading", len(self._written))
        root = self._written[index] if index < len(self._written) else None
        if root is None or report.get("out_of_memory") or report.get("too_slow"):
            self._give_up_checking(report, root.name if root else None)
            return False
        crash = f"would not load again: a trial load crashed ({report.get('error') or report['exit']})"
        self._left_out[root.name] = self._findings[root.name] = Finding(crash, root.promised, omitted=True)
        return not (self._strict and self._blocking())

    def _give_up_checking(self, report: dict[str, Any], loading: str | None = None) -> None:
        self.close()
        self._unchecked = True
        module = report.get("importing")
        where = f" while loading {loading}" if loading else f" while importing {module}" if module else ""
        if report.get("out_of_memory"):
            reason, cause = "NoMemory", f"had too little memory{where}"
        elif report.get("too_slow"):
            reason, cause = "UncheckedSave", f"ran out of time{where}"
        else:
            reason, cause = "UncheckedSave", f"crashed{where} ({report.get('error') or report['exit']})"
        if self._strict:
            raise Refused(reason, f"the save could not be checked, because a trial load {cause}")

    def _plan(self) -> None:
        """Find a recipe for every object, and leave out the roots that have none."""
        omitted = {name for name, finding in self._left_out.items() if finding.omitted}
        candidates = [root for root in self._roots if root.name not in omitted]
        numbers = self._add_to_new_graph(candidates)
        if self._graph.is_held_by_pool(self._graph.unsavable):  # Every holder of any member would be blamed.
            self._options.in_bulk = False
            numbers = self._add_to_new_graph(candidates)
        elif self._graph.hides_addressed_objects():
            self._options.addresses = self._graph.addresses
            numbers = self._add_to_new_graph(candidates)
        found = findings.foreseen(self._graph, candidates, numbers)
        self._findings = dict(self._left_out)
        for index, finding in found.items():
            root = candidates[index]
            if root.kind == "variable" or finding.blocks or root.is_users:
                # A library's many aliases of one object are named once, by the library.
                name = root.name if root.kind != "setting" or root.is_users else root.name.partition(".")[0]
                self._findings[name] = finding
        kept = [index for index in range(len(candidates)) if not (index in found and found[index].omitted)]
        self._written, self._numbers = [candidates[index] for index in kept], [numbers[index] for index in kept]
        self.files = referenced_files.find(self._graph, self._written, self._numbers)

    def _add_to_new_graph(self, candidates: list[roots.Root]) -> list[int]:
        self._graph = Graph(self._references, self._options, self._failures)
        return [self._graph.add(root.value) for root in candidates]

    def _write(self) -> None:
        path = os.path.join(self._folder, self._stem)
        while True:
            self._plan()
            with private_file(path + ".pickle") as record_file, private_file(path + ".buffers") as block_file:
                free = shutil.disk_usage(self._folder).free - DISK_RESERVE
                room = Room(free - self._room_to_spare())
                records, blocks = Sink(record_file, room), Sink(block_file, room)
                writer = Writer(self._graph, records, blocks)
                sizes = writer.write(self._numbers)
            if room.left >= 0:
                break
            for suffix in _SUFFIXES[:2]:
                os.remove(path + suffix)
            if delete_spares(self._folder):
                continue
            largest = self._written[sizes.index(max(sizes))].name if sizes else None
            if largest is None or (self._strict and not user_state.is_allowed(largest)):
                raise Refused(
                    "NoSpace", f"the volume lacks the {int(free - room.left + DISK_RESERVE) >> 20} MiB needed"
                )
            self._left_out[largest] = Finding("too big for the volume's free space", blocks=False, omitted=True)
        if (checksum(path + ".pickle"), checksum(path + ".buffers")) != (records.crc, blocks.crc):
            raise Refused("SaveFailed", "the volume did not return what was written to it")
        self._crc, self._gpu_bytes, self._trial_bytes = records.crc, writer.gpu_bytes, records.size + writer.plain_bytes
        self._write_record()

    def _room_to_spare(self) -> int:
        """GPU data that will not fit in memory stays mapped from this save during the loan. The save at the end of the
        loan then needs room for a second copy.
        """
        on_gpu = sum(each.size for each in self._graph.objects if issubclass(type(each), Block) and each.on_gpu)
        return on_gpu if 2 * on_gpu > spare_memory() else 0

    def _shape(self) -> int:
        """Return a digest of which classes of objects are saved, and under which names."""
        classes = sorted({layout_of(kind).name for kind in set(map(type, self._graph.objects))})
        return zlib.crc32(repr((classes, [root.name for root in self._written if root.promised])).encode())

    def _write_record(self) -> None:
        differing = {name for name, finding in self._findings.items() if finding.blocks}
        record = {
            "roots": [
                {
                    "kind": root.kind,
                    "name": root.name,
                    "number": number,
                    # The user has been told of those with a finding, so a restore does not report them as problems.
                    "promised": root.promised and root.name not in differing,
                }
                for root, number in zip(self._written, self._numbers)
            ],
            "objects": len(self._graph.objects),
            "crc32": self._crc,
            "gpu_bytes": self._gpu_bytes,
            "environment": self._environment,
            "allowed": sorted(set(user_state.allowed())),
            "skipped": [f"{name} ({each.text})" for name, each in self._findings.items() if each.omitted],
            "changed": [f"{name} ({each.text})" for name, each in self._findings.items() if not each.omitted],
            "untold": process_state().get("untold", []),
        }
        write_json(self._folder, self._stem + ".json", record)
