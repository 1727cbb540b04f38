"""Save one kernel's state into a folder that `store.prepare` has made."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from . import user_state
from .pickling import Pickler, process_bound
from .reader import checksum, describe, process_state, spare_memory
from .store import DISK_RESERVE, Sink, private_file, write_json
from .verify_save import verify

_MAX_TRIALS = 3
_TRIAL_SECONDS = 120  # However small the save, importing large libraries from a network volume is slow.


class Refused(BaseException):
    """Ends the save. It is not an Exception, so that a user's pickling code cannot swallow a time-out."""

    def __init__(self, reason: str, cause: str) -> None:
        self.reason = reason
        self.cause = cause


def save(folder: str, stem: str, strict: bool, seconds: float) -> dict[str, Any]:
    """Write STEM.pickle, STEM.buffers and STEM.json, and return what was skipped, or the reason for a failure.

    A `strict` save fails rather than leave out a variable, except those that cannot outlive the process anyway.
    """
    try:
        with _time_limit(seconds):
            return {"skipped": _Save(folder, stem, strict, time.monotonic() + seconds).run()[:100]}
    except Refused as refusal:
        reason, cause = refusal.reason, refusal.cause
    except KeyboardInterrupt:
        reason, cause = "InUse", "its user interrupted the kernel"
    except MemoryError:
        reason, cause = "NoMemory", "there is too little memory to save the variables"
    except OSError as error:
        reason = "NoSpace" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "SaveFailed"
        cause = f"the variables could not be written ({error.strerror or error})"
    for suffix in (".pickle", ".buffers", ".json", ".json.partial"):
        with contextlib.suppress(OSError):
            os.remove(os.path.join(folder, stem + suffix))
    return {"reason": reason, "cause": cause}


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Time out from inside the kernel. An interrupt from outside might hit a cell that the user has just started."""

    def expire(*_: object) -> None:
        raise Refused("Timeout", "saving took too long")

    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return
    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)


class _Save:
    def __init__(self, folder: str, stem: str, strict: bool, deadline: float) -> None:
        self.folder, self.stem, self.strict, self.deadline = folder, stem, strict, deadline
        self.namespace = user_state.shell().user_ns
        self.values = {**user_state.variables(), **user_state.random_states()}
        self.skipped: dict[str, str] = {}

    def run(self) -> list[str]:
        for name, value in list(self.values.items()):
            bound = process_bound(value)
            if bound:
                self.skipped[name] = bound
                del self.values[name]
        self._fit_on_disk()
        began = time.monotonic()
        self._write()
        if user_state.variables():
            self._check(_TRIAL_SECONDS + 10 * (time.monotonic() - began))
        return self._skipped()

    def _check(self, seconds: float) -> None:
        """Drop the variables that fail a trial load. A strict save fails instead, also if the trial stops early."""
        for _ in range(_MAX_TRIALS):
            trial = verify(self.folder, self.stem, max(0.0, min(seconds, (self.deadline - time.monotonic()) / 2)))
            failures = {name: f"would not load again: {why}" for name, why in trial.failures.items()}
            self._leave_out("UnsavableVariable", failures)
            if trial.reason and self.strict:
                raise Refused(trial.reason, f"the save could not be checked, because {trial.cause}")
            if failures:
                self._write()
            # If the trial ended early at a variable that is now left out, another trial may get further.
            if not (failures and trial.reason):
                return

    def _skipped(self) -> list[str]:
        return [f"{name} ({why})" for name, why in self.skipped.items()]

    def _leave_out(self, reason: str, variables: dict[str, str]) -> None:
        if variables and self.strict:
            listed = ", ".join(f"{name} ({why})" for name, why in list(variables.items())[:3])
            more = f" and {len(variables) - 3} more" if len(variables) > 3 else ""
            raise Refused(reason, f"cannot save {listed}{more}")
        for name in variables:
            del self.values[name]
        self.skipped.update(variables)

    def _measure(self) -> dict[str, int]:
        """Pickle every variable without writing it, and return how many bytes of the volume each one needs."""
        pickles, buffers = Sink(), Sink()
        pickler = Pickler(self.namespace, pickles, buffers)
        sizes, failures, on_gpu = {}, {}, {}
        for name, value in self.values.items():
            before, gpu_before = pickles.size + buffers.size, pickler.live_gpu_bytes
            try:
                pickler.dump(value)
            except MemoryError:
                raise
            except Exception as error:
                failures[name] = describe(error)
                # Start again, because the old pickler's memo holds half-written objects.
                pickler = Pickler(self.namespace, pickles, buffers)
            else:
                sizes[name] = pickles.size + buffers.size - before
                on_gpu[name] = pickler.live_gpu_bytes - gpu_before
        self._leave_out("UnsavableVariable", failures)
        if 2 * sum(on_gpu.values()) > spare_memory():
            # The GPU data will not fit in memory, so it stays mapped from this save during the loan. The save at the
            # end of the loan then needs room for a second copy.
            return {name: size + on_gpu[name] for name, size in sizes.items()}
        return sizes

    def _fit_on_disk(self) -> None:
        while True:
            sizes = self._measure()
            if not sizes or sum(sizes.values()) <= shutil.disk_usage(self.folder).free - DISK_RESERVE:
                return
            if self.strict:
                raise Refused(
                    "NoSpace", f"the volume lacks the {(sum(sizes.values()) + DISK_RESERVE) >> 20} MiB needed"
                )
            self._leave_out("NoSpace", {max(sizes, key=sizes.__getitem__): "too big for the volume's free space"})

    def _write(self) -> None:
        path = os.path.join(self.folder, self.stem)
        with private_file(path + ".pickle") as pickle_file, private_file(path + ".buffers") as buffer_file:
            pickles, buffers = Sink(pickle_file), Sink(buffer_file)
            pickler = Pickler(self.namespace, pickles, buffers)
            for name, value in self.values.items():
                pickler.left_out.clear()
                pickler.dump(value)
                if pickler.left_out:
                    self.skipped[name] = f"saved, but {pickler.left_out[0]} inside it becomes None"
        if (checksum(path + ".pickle"), checksum(path + ".buffers")) != (pickles.crc, buffers.crc):
            raise Refused("SaveFailed", "the volume did not return what was written to it")
        record = {
            "names": list(self.values),
            "crc32": pickles.crc,
            "skipped": self._skipped(),
            "untold": process_state().get("untold", []),
            "gpu_bytes": pickler.gpu_bytes,
        }
        write_json(self.folder, self.stem + ".json", {**record, **user_state.settings(self.values)})
