"""Save TensorFlow variables as a file of plain arrays, which one rank can write without the others."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf


@dataclass
class KerasState:
    variables: Sequence[tf.Variable]
    checkpoint_name: str = "checkpoint.npz"

    def dump(self, header: Mapping[str, Any]) -> bytes:
        buffer = io.BytesIO()
        np.savez(buffer, *(variable.numpy() for variable in self.variables), header=json.dumps(header))
        return buffer.getvalue()

    def load(self, content: bytes) -> Mapping[str, Any]:
        with np.load(io.BytesIO(content)) as arrays:
            if len(arrays) != len(self.variables) + 1:
                raise ValueError(f"it holds {len(arrays) - 1} variables, not {len(self.variables)}")
            for index, variable in enumerate(self.variables):
                variable.assign(arrays[f"arr_{index}"])
        return read_header(content)


def read_header(content: bytes) -> Mapping[str, Any]:
    with np.load(io.BytesIO(content)) as arrays:
        header: dict[str, Any] = json.loads(str(arrays["header"]))
    return header
