"""The trial load: a strict save is refused unless every variable was seen to load."""

import json

import pytest

from tests.pure.jupyter.ipython import FINE, SAVED, SHORT_OF_MEMORY, in_ipython, restoring, saving

LOADS_BY = """
import os, signal, time
class Odd:
    def __getstate__(self): return 1
    def __setstate__(self, state): {}
    def __del__(self): pass  # This rules out copying it directly.
odd, plain = Odd(), [1]
"""
# The container's memory runs short as soon as the file `growing` exists.
MEMORY_RUNS_SHORT = """
import builtins, io, os
def open_meminfo(path, *args, real=open, io=io, **options):
    short = path == "/proc/meminfo" and os.path.exists("growing")
    return io.StringIO("MemAvailable: 1000 kB") if short else real(path, *args, **options)
builtins.open = open_meminfo
del open_meminfo, builtins, io
"""
# The kernel's clock jumps an hour ahead as soon as the file `hanging` exists.
TIME_RUNS_OUT = """
import os, time
time.monotonic = lambda real=time.monotonic: real() + 3600 * os.path.exists("hanging")
"""
ROWS = "rows = [str(n).zfill(200) for n in range(200_000)]"  # 40 MB, none of it in arrays


def save(folder, *cells, strict=True, seconds=120):
    prepare, (function, arguments), _ = saving(folder, seconds)
    return in_ipython(folder, *cells, prepare, (function, arguments | {"strict": strict}))[1]["result"]


@pytest.mark.parametrize(
    ("loading", "reason", "cause"),
    [
        ("raise MemoryError", "NoMemory", "too little memory while loading odd"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "NoMemory", "too little memory while loading odd"),
        ("open('growing', 'w').close(); time.sleep(3600)", "NoMemory", "too little memory while loading odd"),
        ("os._exit(0)", "UnsavableVariable", "odd (would not load again: a trial load crashed (exit code 0))"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "UnsavableVariable", "a trial load crashed (Terminated)"),
    ],
)
def test_a_trial_that_does_not_finish_refuses_the_save(tmp_path, loading, reason, cause):
    refusal = save(tmp_path, MEMORY_RUNS_SHORT, LOADS_BY.format(loading))
    assert refusal["reason"] == reason
    assert cause in refusal["cause"]
    assert not list(tmp_path.glob(".sublet/*/0.*"))


def test_the_variable_is_named_even_if_it_fills_the_memory_between_two_steps_of_the_watch(tmp_path):
    """The kernel's first look at the memory during the trial is delayed until `odd` has begun to grow."""
    descheduled = """
import builtins, os, time, traceback
def is_loading():
    calls = [frame.name for frame in traceback.extract_stack()]
    return "load" in calls and "_wait_for" in calls
def open_late(path, *args, real=builtins.open, **options):
    while path == "/proc/meminfo" and is_loading() and not os.path.exists("growing"):
        time.sleep(0.01)
    return real(path, *args, **options)
builtins.open = open_late
del open_late, builtins
"""
    grows = LOADS_BY.format("open('growing', 'w').close(); time.sleep(3600)")
    assert "too little memory while loading odd" in save(tmp_path, MEMORY_RUNS_SHORT, descheduled, grows)["cause"]


def test_a_trial_that_hangs_refuses_the_save_and_its_process_is_ended(tmp_path):
    gone = "import pytest\nwith pytest.raises(ChildProcessError): os.wait()"
    hangs = LOADS_BY.format("open('hanging', 'w').close(); time.sleep(3600)")
    _, answer = in_ipython(tmp_path, TIME_RUNS_OUT, hangs, *saving(tmp_path)[:2], gone)
    assert answer["result"]["reason"] == "UncheckedSave"
    assert "could not be checked, because a trial load ran out of time" in answer["result"]["cause"]


def test_a_trial_that_cannot_start_refuses_the_save(tmp_path):
    assert save(tmp_path, "import sys; sys.executable = '/missing'")["reason"] == "UncheckedSave"


def test_a_big_save_is_checked_where_memory_allows(tmp_path):
    assert save(tmp_path, ROWS) == SAVED["result"]
    assert "odd (would not load again: ZeroDivisionError" in save(tmp_path, ROWS, LOADS_BY.format("1 / 0"))["cause"]
    assert save(tmp_path, SHORT_OF_MEMORY, ROWS)["reason"] == "NoMemory"


def test_a_lenient_save_keeps_what_it_could_not_check_but_not_what_would_crash_the_restore(tmp_path):
    assert save(tmp_path, SHORT_OF_MEMORY, ROWS, strict=False) == SAVED["result"]
    answer = save(tmp_path, LOADS_BY.format("os._exit(1)"), "other = Odd()", strict=False)
    assert [item.split()[0] for item in answer["skipped"]] == ["odd", "other"]
    assert "plain" in [
        root["name"] for root in json.loads((tmp_path / ".sublet/s.partial/0.json").read_text())["roots"]
    ]


def test_the_trial_is_like_a_new_kernel(tmp_path):
    """It has a shell, working threads and no GPUs. It lacks the libraries that can no longer be imported."""
    (tmp_path / "pooled.py").write_text("""
import concurrent.futures, os, IPython
IPython.get_ipython().register_magic_function(len)
pool = concurrent.futures.ThreadPoolExecutor(1)
pool.submit(int).result()
class Thing:
    def __getstate__(self): return 1
    def __setstate__(self, state): assert pool.submit(os.getenv, "CUDA_VISIBLE_DEVICES").result() == ""
""")
    cell = "import os, pooled; thing = pooled.Thing()"
    assert save(tmp_path, cell) == SAVED["result"]
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "pooled.py").rename(tmp_path / "site-packages/pooled.py")
    path = "import os, sys; sys.path.append(os.path.abspath('site-packages'))"
    assert "No module named 'pooled'" in save(tmp_path, path, cell, "os.remove(pooled.__file__)")["cause"]


def test_a_save_is_not_tried_again_until_a_cell_has_run(tmp_path):
    noted = LOADS_BY.format("print('loaded', file=open('loads', 'a'), flush=True)")
    answers = in_ipython(tmp_path, noted, *saving(tmp_path), *saving(tmp_path), "plain.append(2)", *saving(tmp_path))
    assert answers[1::3] == [SAVED] * 3
    assert (tmp_path / "loads").read_text() == "loaded\n" * 2


def test_a_repair_that_a_check_found_is_made_again_by_the_loans_save(tmp_path):
    cell = "class Odd:\n    def __reduce__(self): return int, ()\nodd = Odd()"
    assert in_ipython(tmp_path, cell, *saving(tmp_path), *saving(tmp_path))[1::3] == [SAVED] * 2
    assert in_ipython(tmp_path, restoring(tmp_path), "assert type(odd) is Odd") == [FINE]
