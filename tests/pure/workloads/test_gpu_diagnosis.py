from dataclasses import replace

import pytest

from sublet_workloads.gpu.diagnosis import Findings, allocated
from sublet_workloads.gpu.nvidia_driver import Driver

HEALTHY = Findings("node1", 2, ["a", "b"], ["H100", "H100"], Driver("580.1", (13, 0), 0), "13.0", None)


def test_a_worker_that_sees_its_gpus_has_no_problem():
    assert HEALTHY.problems() == []


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"requested": 0, "driver": None}, "asks for no GPUs"),
        ({"built_for": None}, "CPU-only build"),
        ({"driver": None}, "no NVIDIA driver"),
        ({"driver": Driver("550.1", (12, 4), 0)}, "supports CUDA 12.4, and PyTorch needs 13.0"),
        ({"driver": Driver(None, (13, 0), 803)}, "CUDA error 803"),
        ({"cuda_visible_devices": ""}, "CUDA_VISIBLE_DEVICES is ''"),
        ({"visible": ["H100"]}, "only 1 can be seen"),
    ],
)
def test_each_cause_is_told_from_the_others(changes, says):
    (problem,) = replace(HEALTHY, **({"visible": []} | changes)).problems()
    assert says in problem


def test_allocated_gpus_come_from_the_variable_or_else_from_the_device_files(tmp_path):
    for name in ("nvidia3", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    assert allocated({"NVIDIA_VISIBLE_DEVICES": "GPU-a,GPU-b"}, tmp_path) == ["GPU-a", "GPU-b"]
    assert allocated({"NVIDIA_VISIBLE_DEVICES": "void"}, tmp_path) == ["nvidia3"]
