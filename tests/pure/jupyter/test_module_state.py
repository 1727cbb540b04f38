"""What a notebook has changed in modules and in IPython comes back, and a library's working state does not."""

from tests.pure.jupyter.ipython import FINE, SAVED, in_ipython, restoring, saving, through_a_loan

LIBRARY = """
import enum
class Mode(enum.Enum): FAST = 1; EXACT = 2
mode = Mode.FAST
LIMIT = 10
REGISTRY = {"built-in": 1}
_verbose = False
_connection = None
_ready = False
class Operation:
    def __init__(self, name): self.name, self.upper = name, [name.upper()]
operations = [Operation(name) for name in set("abcdefghijklmnop")]  # The order differs in each process.
def by_name(name, found={each.name: each for each in operations}): return found[name]
class Handle:
    next_id = 0
    def __init__(self): Handle.next_id += 1; self.id = Handle.next_id
    def describe(self): return "plain"
def set_verbose(value):
    global _verbose
    _verbose = value
def connect():
    global _connection, _ready
    if not _ready:
        _connection, _ready = {"pid": __import__("os").getpid()}, True
    return _connection
"""
SETTINGS = """
import decimal, logging, os, ssl, sys, warnings
sys.path.append(os.path.abspath("site-packages"))
import library, numpy as np, pandas as pd
from library import REGISTRY, Mode
library.mode, library.LIMIT, REGISTRY["mine"] = Mode.EXACT, None, lambda: "registered"
library.set_verbose(True); library.connect(); handle = library.Handle()
library.Handle.describe = lambda self: "patched"
ssl._create_default_https_context = ssl._create_unverified_context
logging.basicConfig(filename="all.log", level=logging.INFO, format="%(message)s")
logging.getLogger("noisy").setLevel("ERROR")
logging.info("one")
warnings.filterwarnings("error", "mine"); decimal.getcontext().prec = 3; sys.setrecursionlimit(4321)
np.set_printoptions(precision=1); np.seterr(divide="raise"); pd.set_option("display.max_rows", 7)
os.environ["CUDA_VISIBLE_DEVICES"] = "1"; del os.environ["HOME"]; os.umask(0o027)
"""
SETTINGS_CHECK = """
assert library.mode is Mode.EXACT is Mode(2) and Mode.FAST.value == 1 and library.LIMIT is None and library._verbose
assert REGISTRY is library.REGISTRY and REGISTRY["mine"]() == "registered" and handle.describe() == "patched"
assert all((library.by_name(name).name, *library.by_name(name).upper) == (name, name.upper()) for name in "abcdefgh")
assert library.Handle().id == 2 and library.connect() == {"pid": os.getpid()}
assert ssl._create_default_https_context is ssl._create_unverified_context
logging.info("two"); logging.getLogger("noisy").warning("no"); assert open("all.log").read() == "one\\ntwo\\n"
assert warnings.filters[0][0] == "error" and str(decimal.Decimal(1) / 3) == "0.333" and sys.getrecursionlimit() == 4321
assert str(np.array([0.26])) == "[0.3]" and np.geterr()["divide"] == "raise" and pd.get_option("display.max_rows") == 7
assert os.environ["CUDA_VISIBLE_DEVICES"] == "1" and "HOME" not in os.environ and os.umask(0) == 0o027
"""
MINE = """
import threading
RATE, OPTIONS, ROWS, lock = 1, {"epochs": 1}, list(range(1000)), threading.Lock()
numbers = (n for n in range(3))
class Model:
    def scale(self): return 2 * RATE
def removed(): return "still here"
"""


def test_settings_patches_and_registries_in_libraries(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "library.py").write_text(LIBRARY)
    assert through_a_loan(tmp_path, SETTINGS, SETTINGS_CHECK) == []


def test_the_users_modules_come_back_as_they_were_imported_whatever_their_files_hold_now(tmp_path):
    for name in ("edited", "unfinished", "deleted", "edited_later"):
        (tmp_path / f"{name}.py").write_text(MINE.replace("numbers =", "#"))
    (tmp_path / "edited.py").write_text(MINE)
    cell = """
import os, pathlib, edited, unfinished, deleted, edited_later
modules = [edited, unfinished, deleted, edited_later]
models, options = [each.Model() for each in modules], edited.OPTIONS
options["epochs"], edited.ROWS[500], edited_later.RATE = 50, "changed", 1
newer = open("edited.py").read().replace("2 *", "30 *").replace("1, {", "5, {").replace("removed", "added")
pathlib.Path("edited.py").write_text(newer)
pathlib.Path("unfinished.py").write_text("def (")
os.remove("deleted.py")
"""
    assert in_ipython(tmp_path, cell, *saving(tmp_path))[1] == SAVED
    (tmp_path / "edited_later.py").write_text(MINE.replace("2 *", "30 *"))
    check = """
import importlib, sys
assert [model.scale() for model in models] == [2] * 4
assert all(each.removed() and sys.modules[each.__name__] is each for each in modules)
assert options is edited.OPTIONS == {"epochs": 50} and edited.ROWS[500] == "changed" and not hasattr(edited, "added")
deleted.RATE = 4
assert models[2].scale() == 8 and next(edited.numbers) == 0
assert importlib.reload(edited).Model().scale() == 150 and importlib.reload(edited_later).Model().scale() == 30
"""
    assert in_ipython(tmp_path, restoring(tmp_path), check) == [FINE]


def test_ipythons_extensions_magics_hooks_and_results(tmp_path):
    before = """
%load_ext autoreload
%autoreload 2
%alias greet echo hello
%config PlainTextFormatter.float_precision = "2"
from IPython.core.magic import register_line_magic
seen = []
register_line_magic("shout")(lambda line: line.upper())
get_ipython().events.register("post_run_cell", lambda result: seen.append(1))
"""
    after = """
assert Out[2] == _2 == [6, 7] and In[2] == "[6, 7]" and get_ipython().run_line_magic("shout", "a") == "A"
assert get_ipython().magics_manager.registry["AutoreloadMagics"]._reloader.check_all
assert get_ipython().alias_manager.is_alias("greet")
assert get_ipython().display_formatter.format(1.234)[0]["text/plain"] == "1.23"
count = len(seen); get_ipython().run_cell("pass"); assert len(seen) == count + 1
"""
    assert through_a_loan(tmp_path, [before, "[6, 7]"], after) == []


def test_a_handler_for_the_signal_that_times_the_save(tmp_path):
    before = "import signal\ndef on_alarm(*_): raise TimeoutError\nsignal.signal(signal.SIGALRM, on_alarm); None"
    assert through_a_loan(tmp_path, before, "assert signal.getsignal(signal.SIGALRM) is on_alarm") == []


def test_a_library_that_was_upgraded_after_its_import_blocks(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "library.py").write_text("__version__ = '1.0'")
    cell = f"""
import sys; sys.path.append({str(tmp_path / "site-packages")!r})
import library, pathlib; pathlib.Path(library.__file__).write_text("__version__ = '2.0.0'")
"""
    refusal = in_ipython(tmp_path, cell, *saving(tmp_path)[:2])[1]["result"]
    assert refusal["blocking"] == ["library (it was upgraded after version 1.0 was imported; restart the kernel)"]
