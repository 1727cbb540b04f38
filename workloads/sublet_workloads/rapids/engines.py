"""The two data frame libraries behind one interface: cuDF on a GPU, and pandas."""

from dataclasses import dataclass
from types import ModuleType
from typing import TypeAlias

import pandas as pd

from sublet_workloads.common import output

Frame: TypeAlias = pd.DataFrame  # It can also be cuDF's DataFrame, which has the same methods.


@dataclass(frozen=True)
class Engine:
    library: ModuleType = pd
    name: str = "pandas"
    device: str = "cpu"

    def wait(self) -> None:
        """Return once the device has finished all the work that it was given."""

    def to_pandas(self, frame: Frame) -> pd.DataFrame:
        return frame

    def __str__(self) -> str:
        return f"{self.name} on {self.device}"


class _Cudf(Engine):
    def wait(self) -> None:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()

    def to_pandas(self, frame: Frame) -> pd.DataFrame:
        return frame.to_pandas()


def on_gpu() -> Engine | None:
    """Return cuDF on the first GPU. If there is no GPU, print why and return None."""
    try:
        import cupy
    except ImportError as error:
        output.say(f"no GPU: {error}. Only the image's CUDA variant has cuDF.")
        return None
    try:
        gpu = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except RuntimeError as error:
        output.say(f"no GPU: {error}")
        return None
    # Import cuDF only now, because the import can fail without a GPU.
    import cudf

    output.say(f"GPU 0 is {gpu}")
    return _Cudf(cudf, "cudf", "cuda")


def best() -> Engine:
    return on_gpu() or Engine()
