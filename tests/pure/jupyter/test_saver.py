"""The saver and loader in a plain IPython process, for failures that need no server."""

from tests.pure.jupyter.ipython import SAVED, in_ipython, restoring, saving


def test_the_saver_stops_by_itself_when_time_is_up(tmp_path):
    stuck = """
import signal, time
class Stuck:
    def __reduce__(self):
        assert 0 < signal.setitimer(signal.ITIMER_REAL, 0.01)[0] < 120  # This brings the saver's alarm forward.
        time.sleep(3600)
stuck = Stuck()"""
    _, answer = in_ipython(tmp_path, stuck, *saving(tmp_path)[:2])
    assert answer["result"]["reason"] == "Timeout"


def test_a_write_that_fails_leaves_no_data_behind(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)); big = bytes(2 << 20)"
    _, answer = in_ipython(tmp_path, limit, *saving(tmp_path)[:2])
    assert answer["result"]["reason"] == "NoSpace"
    assert not list(tmp_path.glob(".sublet/*/0.*"))


def test_checking_a_save_runs_no_destructors(tmp_path):
    owner = "import os\nclass Owner:\n    def __del__(self): os.remove('owned')\nowner = Owner()"
    (tmp_path / "owned").touch()
    _, answer, _ = in_ipython(tmp_path, owner, *saving(tmp_path), "assert os.path.exists('owned')")
    assert answer == SAVED


def test_damage_to_one_array_loses_only_that_array(tmp_path):
    in_ipython(tmp_path, "import numpy as np; hurt, whole = np.full(8, 33, 'u1'), np.ones(8)", *saving(tmp_path))
    folder = tmp_path / ".sublet" / "s"
    (folder / "0.buffers").write_bytes((folder / "0.buffers").read_bytes().replace(b"!" * 8, b"?" * 8))
    restore = restoring(tmp_path)
    (answer,) = in_ipython(tmp_path, restore, "assert whole.sum() == 8")
    assert answer["result"]["problems"] == ["hurt (ValueError: its saved data is damaged)"]


def test_only_saves_can_be_removed(tmp_path):
    (tmp_path / "thesis").mkdir()
    (answer,) = in_ipython(tmp_path, ("store.remove", {"path": str(tmp_path / "thesis")}))
    assert answer == {"error": "ValueError: that folder is not a save"}
    assert (tmp_path / "thesis").exists()


def test_little_is_ever_written_and_not_yet_synced(tmp_path):
    """Such pages count against a pod's memory limit, and cannot be dropped."""
    watch = """
import os, numpy as np
array, text, synced = np.ones(200 << 17), bytes(200 << 20), {}
def watching(descriptor, fsync=os.fsync):
    status = os.fstat(descriptor)
    synced.setdefault(status.st_ino, [0]).append(status.st_size)
    fsync(descriptor)
os.fsync = watching
get_ipython().user_ns_hidden.update(synced=synced, watching=watching)
"""
    check = "assert 1 << 20 < max(np.diff(sizes).max() for sizes in synced.values()) <= 80 << 20"
    assert in_ipython(tmp_path, watch, *saving(tmp_path), check)[1] == SAVED


def test_python_3_8_is_refused_by_name(tmp_path):
    older = "import sys; sys.hexversion, sys.version = 0x030814F0, '3.8.20 (default)'"
    (answer,) = in_ipython(tmp_path, older, saving(tmp_path)[0])
    assert answer == {"error": "Python 3.8.20 is not supported; use an image with Python 3.9 or later"}
    assert not (tmp_path / ".sublet").exists()


def test_torch_1_is_refused_by_name(tmp_path):
    (tmp_path / "torch.py").write_text("""
from types import SimpleNamespace as Module
__version__ = "1.13.1"
class Tensor: pass
get_rng_state, is_storage = Tensor, lambda obj: False
cuda, utils = Module(is_initialized=bool), Module(data=Module(DataLoader=()))
""")
    _, answer = in_ipython(tmp_path, "import torch; weights = torch.Tensor()", *saving(tmp_path)[:2])
    assert answer["result"]["reason"] == "UnsavableVariable"
    assert "weights (torch 1.13.1 is not supported; upgrade to torch 2.0" in answer["result"]["cause"]
