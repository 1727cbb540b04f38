"""Objects that pickle drops parts of, copies or refuses come back as they were."""

import json

import pytest

from tests.pure.jupyter.ipython import in_ipython, saving, through_a_loan

DEFINITIONS = """
import abc, collections, contextvars, dataclasses, enum, functools, inspect, typing
class Plugin(abc.ABC):
    registry = []
    def __init_subclass__(cls, *, tag): cls.registry.append(cls); cls.tag = tag
    @abc.abstractmethod
    def run(self): ...
class Echo(Plugin, tag="e"):
    __slots__ = ("__secret",)
    def __init__(self): self.__secret = 4
    def run(self): return super().run() or self.__secret
    @functools.cached_property
    def slow(self): return 5
    size = property(lambda self: 6)
class Level(enum.IntFlag): LOW = 1; HIGH = 2
@dataclasses.dataclass(frozen=True)
class Key: name: str; tags: tuple = ()
class Pair(typing.NamedTuple): left: int; right: int = 2
T = typing.TypeVar("T")
class Box(typing.Generic[T]): pass
def counter():
    count = 0
    def up():
        nonlocal count; count += 1
    return up, lambda: count
@functools.singledispatch
def show(value): return "any"
show.register(int, lambda value: "int")
class Diverged(Exception):
    def __init__(self, step, loss): super().__init__(f"{loss} at {step}"); self.step = step
try: raise Diverged(3, 9.0) from KeyError("k")
except Exception as caught: error = caught
up, read = counter(); up()
echo, level, table, box = Echo(), Level.LOW | Level.HIGH, {Key("a"): Pair(1)}, Box[int]()
mode = contextvars.ContextVar("mode", default="eval"); mode.set("train"); None
"""
DEFINITIONS_CHECK = """
assert Plugin.registry == [Echo] and Echo.tag == "e" and (echo.run(), echo.slow, echo.size) == (4, 5, 6)
assert inspect.isabstract(Plugin) and level is Level(3) and table[Key("a")] == (1, 2) and type(box) is Box
up(); assert read() == 2 and (show(1), show("")) == ("int", "any") and mode.get() == "train"
assert (error.step, str(error), repr(error.__cause__)) == (3, "9.0 at 3", "KeyError('k')")
assert "nonlocal count" in inspect.getsource(counter)
class Late(Plugin, tag="l"): pass
assert Plugin.registry == [Echo, Late]
"""
SHARING = """
import argparse, collections, pathlib, re, sys, threading, weakref
import numpy as np, pandas as pd
class Node:
    def __init__(self, name, before=None): self.name, self.before, self.peers = name, before, set()
    def __hash__(self): return hash(self.name)
class Counted:
    def __init__(self, start): self.start, self.calls = start, 0
    def __reduce__(self): return Counted, (self.start,)
class Forgetful:
    def __getstate__(self): return {}
class Broken:
    def __reduce__(self): return int, ("not a number",)
class Signal(np.ndarray): pass
chain = None
for index in range(5000): chain = Node(index, chain)
one, two = Node("one"), Node("two"); one.peers.add(two); two.peers.add(one)
loop = ([],); loop[0].append(loop)
rows = [Node(str(n)) for n in range(5000)]; picked = rows[77]; by_id = {id(rows[4500]): "far"}
weak, alive = weakref.WeakKeyDictionary({one: 1}), weakref.ref(two)
args = argparse.Namespace(rate=1); options = vars(args); keys = options.keys()
counted, forgetful, broken = Counted(1), Forgetful(), Broken(); counted.calls = forgetful.kept = broken.kept = 7
path = pathlib.Path("a/b"); paths = {path}
audio = np.arange(4.0).view(Signal); audio.rate = 16000; masked = np.ma.masked_less(audio.view(np.ndarray), 1)
frame = pd.DataFrame({"n": [1, 2], "s": ["a", "b"]}); frame.source = "run 7"; column = frame["n"]
match = list(re.finditer("[0-9]+", "a1 b22"))[1]
local = threading.local(); local.depth = 3
ring = collections.deque("abc", 2); ordered = collections.OrderedDict(a=1, b=2); ordered.move_to_end("a")
"""
SHARING_CHECK = """
assert chain.before.before.name == 4997 and two in one.peers and one in two.peers and loop[0][0] is loop
assert picked is rows[77] and by_id[id(rows[4500])] == "far" and rows[4999].name == "4999"
assert weak[one] == 1 and alive() is two
args.epochs = 2; assert options["epochs"] == 2 and list(keys) == ["rate", "epochs"]
assert counted.calls == forgetful.kept == broken.kept == 7 and pathlib.Path("a/b") in paths and path in paths
assert audio.rate == 16000 and type(audio) is Signal and masked.count() == 3 and frame.source == "run 7"
column[0] = 9; assert frame.n[0] == (9 if pd.__version__ < "3" else 1)
assert match.span() == (4, 6) and local.depth == 3
ring.append("d"); assert list(ring) == ["c", "d"] and list(ordered) == ["b", "a"]
"""
LONG_COLLECTIONS = """
import random, numpy as np
class Item:
    def __init__(self, parent=None): self.parent, self.children = parent, []
    def method(self): return self
labels = ["cat", "dog"]
rows = [{"n": n, "labels": labels, "tokens": [n]} for n in range(9000)]
train, test, shuffled = rows[:7000], rows[7000:], random.sample(rows, len(rows))
tokens, one = [row["tokens"] for row in rows[::2]], rows[4321]
pairs = [([n], np.full(2, n)) for n in range(100)]; firsts = pairs[:50]
tree = [Item()]
for n in range(1, 5000): tree.append(Item(tree[n // 2])); tree[n // 2].children.append(tree[n])
callers = [Item() for _ in range(50)]; again = callers[:]
for each in callers: each.call = each.method
described = [Item() for _ in range(50)]; attributes = vars(described[40])
"""
LONG_COLLECTIONS_CHECK = """
assert all(a is b for a, b in zip(train + test, rows)) and all(row is rows[row["n"]] for row in shuffled)
assert [row["n"] for row in rows] == list(range(9000))
assert one is rows[4321] and all(r["labels"] is labels for r in rows)
assert all(each is rows[each[0]]["tokens"] for each in tokens)
assert firsts[40][0] is pairs[40][0] and pairs[99][1][0] == 99
assert all(item in item.parent.children and item.parent is tree[n // 2] for n, item in enumerate(tree) if n)
assert all(a.call() is b for a, b in zip(callers, again)) and attributes is vars(described[40])
"""
HANDLES = """
import concurrent.futures, sqlite3, tempfile, zipfile, numpy as np
class Store:
    def __init__(self):
        self.log, self.memory = open("log.txt", "w"), sqlite3.connect(":memory:")
        self.pool = concurrent.futures.ThreadPoolExecutor(2)
store = Store(); store.log.write("é1 "); store.memory.execute("create table t as select 42 as n")
store.memory.row_factory = sqlite3.Row
disk = sqlite3.connect("a.db"); disk.execute("create table t as select 7 as n"); disk.commit()
with open("lines", "w") as closed: closed.write("a\\nb\\n")
reading = open("lines"); reading.readline()
nameless = tempfile.TemporaryFile(); nameless.write(b"only copy")
named, folder = tempfile.NamedTemporaryFile(dir="."), tempfile.TemporaryDirectory(dir=".")
named.write(b"named"); open(folder.name + "/a", "w").close()
np.savez("a.npz", x=np.arange(3)); archive = np.load("a.npz")
"""
HANDLES_CHECK = """
store.log.write("2"); store.log.close(); assert open("log.txt").read() == "é1 2"
assert store.memory.execute("select n from t").fetchone()["n"] == 42 and store.pool.submit(int, "3").result() == 3
assert disk.execute("select n from t").fetchall() == [(7,)] and closed.closed and closed.name == "lines"
assert reading.read() == "b\\n" and nameless.tell() == 9 and not nameless.seek(0) and nameless.read() == b"only copy"
assert open(named.name).read() == "named" and open(folder.name + "/a")
assert archive["x"].tolist() == [0, 1, 2]
"""


def test_classes_and_functions_from_cells(tmp_path):
    assert through_a_loan(tmp_path, DEFINITIONS, DEFINITIONS_CHECK) == []


def test_attributes_sharing_and_cycles(tmp_path):
    assert through_a_loan(tmp_path, SHARING, SHARING_CHECK) == []


@pytest.mark.parametrize("cycles", [False, True], ids=["in bulk", "one by one"])
def test_sharing_among_the_items_of_long_collections(tmp_path, cycles):
    cell = LONG_COLLECTIONS.replace("each.method", "each.method if cycles else lambda each=each: each")
    assert through_a_loan(tmp_path, [f"cycles = {cycles}", cell], LONG_COLLECTIONS_CHECK) == []
    assert (json.loads((tmp_path / ".sublet/s/0.json").read_text())["objects"] > 20_000) == cycles


def test_files_and_databases_are_opened_again(tmp_path):
    assert through_a_loan(tmp_path, HANDLES, HANDLES_CHECK) == []


def test_harmless_leftovers_are_named_and_other_losses_block(tmp_path):
    cell = """
import hashlib, socket, sqlite3, threading
class Client:
    def __init__(self): self.socket = socket.socket()
class Drifting:
    def __getstate__(self): return 1
    def __setstate__(self, state): shared.append("loaded")
numbers, threads = (n for n in range(3)), [threading.Thread(), threading.Thread()]
for digest in [hashlib.sha256()]: pass
"""
    blocking = """
client, running, shared = Client(), hashlib.sha256(), []
drifting = Drifting()
with sqlite3.connect("a.db") as pending: pending.execute("create table t (n)")
pending.execute("insert into t values (1)"); None
"""
    _, harmless, _, _, refused = in_ipython(tmp_path, cell, *saving(tmp_path), blocking, *saving(tmp_path)[:2])
    assert [item.split()[0] for item in harmless["result"]["skipped"]] == ["numbers", "threads", "digest"]
    assert refused["result"]["blocking"] == [
        "client (saved without a part of it: a socket)",
        "running (a HASH: TypeError: cannot pickle '_hashlib.HASH' object)",
        "pending (a database connection with changes that are not committed)",
        "shared (a list's items change)",
    ]
