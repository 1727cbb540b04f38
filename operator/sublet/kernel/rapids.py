"""Copy CuPy and cuDF objects off the GPU one piece at a time, so that saving them needs little host memory."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from typing import Any

from .reader import CHUNK


def array_chunks(cupy: Any, root: Any) -> Iterator[memoryview]:
    with root.device:
        data = cupy.ndarray((root.nbytes,), "u1", root.data)
        for start in range(0, root.nbytes, CHUNK):
            yield memoryview(data[start : start + CHUNK].get())


def frame_pieces(cudf: Any, frame: Any) -> Iterator[bytes]:
    """Yield a cuDF object as pickled pandas objects, which either cuDF or pandas can concatenate again."""
    if isinstance(frame, cudf.Index):
        yield pickle.dumps(frame.to_pandas(), 5)
        return
    usage = frame.memory_usage()
    size = usage.sum() if isinstance(frame, cudf.DataFrame) else usage
    rows = max(1, len(frame) * CHUNK // max(1, int(size)))
    options = _lossless(frame)
    for start in range(0, max(1, len(frame)), rows):
        yield pickle.dumps(frame.iloc[start : start + rows].to_pandas(**options), 5)


def _lossless(frame: Any) -> dict[str, bool]:
    """Return options for `to_pandas` that lose nothing. By default it turns integers with nulls into floats."""
    for option in ("nullable", "arrow_type"):
        # These columns, or this release of cuDF, do not support the option.
        with contextlib.suppress(NotImplementedError, TypeError):
            frame.iloc[:1].to_pandas(**{option: True})
            return {option: True}
    return {}
