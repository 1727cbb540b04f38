"""CuPy and cuDF objects through a loan and the give-back, with stand-ins for both libraries."""

import shutil
from pathlib import Path

import pytest

from tests.pure.jupyter.ipython import FINE, SAVED, SHORT_OF_MEMORY, in_ipython, restoring, saving

ON_GPU = """
import cudf, cupy as cp, numpy as np, pandas as pd
grid = cp.asarray(np.arange(12.0).reshape(3, 4))
column, nothing = grid[::-1, 1], cp.asarray(np.ones((0, 2)))
frame = cudf.from_pandas(pd.DataFrame({"n": np.arange(3 << 20)}))
series, index = cudf.from_pandas(pd.Series([1, 2])), cudf.from_pandas(pd.Index([3, 4]))
holder = {"grid": grid, "frame": frame}
"""
LENT = """
assert type(grid) is np.ndarray and holder["grid"] is grid and holder["frame"] is frame
grid[0, 1] = -1
assert list(column) == [9, 5, -1]
made_meanwhile = grid + 1
mapped = "0.buffers" in open("/proc/self/maps").read()
"""
BACK = """
assert type(grid) is cp.ndarray and holder["grid"] is grid and type(made_meanwhile) is np.ndarray
assert list(column.get()) == [9, 5, -1] and column.data.memory is grid.data.memory and nothing.shape == (0, 2)
assert type(frame) is cudf.DataFrame and holder["frame"] is frame
assert (frame.to_pandas().n == np.arange(3 << 20)).all()
assert type(series) is cudf.Series and list(index.to_pandas()) == [3, 4]
"""


@pytest.mark.parametrize(
    ("memory", "while_lent"),
    [
        ("", "assert type(frame) is pd.DataFrame and len(frame) == 3 << 20 and list(series) == [1, 2] and not mapped"),
        (SHORT_OF_MEMORY, "assert 'stays on disk' in repr(frame) and mapped"),
    ],
    ids=["in memory", "on disk"],
)
def test_gpu_objects_wait_for_the_gpu_and_go_back_to_it(tmp_path, memory, while_lent):
    shutil.copytree(Path(__file__).with_name("stand_ins"), tmp_path, dirs_exist_ok=True)
    folder = str(tmp_path / ".sublet" / "s")
    restore = restoring(tmp_path)
    mark_restored = ("store.mark_restored", {"path": folder, "marks": {}})
    (tmp_path / "gpu").touch()
    assert in_ipython(tmp_path, memory, ON_GPU, *saving(tmp_path))[1] == SAVED
    (tmp_path / "gpu").unlink()
    loaded, _, _, saved, _ = in_ipython(tmp_path, memory, restore, mark_restored, LENT, while_lent, *saving(tmp_path))
    assert (loaded, saved) == (FINE, SAVED)
    (tmp_path / "gpu").touch()
    assert in_ipython(tmp_path, memory, restore, BACK) == [FINE]
