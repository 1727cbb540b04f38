"""The real torchrun, Accelerate and DeepSpeed train on CPUs, as two workers on loopback.

The first run installs them in a virtual environment in the tools' cache.
"""

import hashlib
import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from dev.locking import locked
from dev.paths import CACHE, ROOT
from dev.shell import run
from sublet.launcher.user_launchers.accelerate import Accelerate
from sublet.launcher.user_launchers.deepspeed import DeepSpeed
from sublet.launcher.user_launchers.torchrun import Torchrun

from . import pods
from .test_user_launchers import ACCELERATE_IN_SHELL, DEEPSPEED_IN_SHELL

pytestmark = pytest.mark.slow

# Each rank has its own data, so the weights end up equal only if the ranks trained together.
SETUP = """
import torch, torch.distributed as dist
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batch = torch.full((2, 4), rank + 1.0)
"""
STEP = {
    "torch": """
dist.init_process_group("gloo")
wrapped = torch.nn.parallel.DistributedDataParallel(model)
wrapped(batch).sum().backward()
optimizer.step()
""",
    "accelerate": """
from accelerate import Accelerator
accelerator = Accelerator()
wrapped, optimizer = accelerator.prepare(model, optimizer)
accelerator.backward(wrapped(batch).sum())
optimizer.step()
""",
    "deepspeed": """
import deepspeed
config = {"train_micro_batch_size_per_gpu": 2}
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
engine.backward(engine(batch).sum())
engine.step()
""",
}
FINISH = """
mark(f"trained-{os.getpid()}", json.dumps([dist.get_rank(), dist.get_world_size(), model.weight.tolist()]))
dist.barrier()
dist.destroy_process_group()
os._exit(0)  # The model keeps Gloo's threads alive, and they can abort a Python that is shutting down.
"""
CONFIGS = {
    "one-machine.yaml": "distributed_type: MULTI_GPU\nnum_machines: 1\nnum_processes: 8\nmachine_rank: 0\n",
    "laptop.yaml": "distributed_type: 'NO'\nnum_machines: 1\nnum_processes: 1\nuse_cpu: true\n",
    "deepspeed.yaml": "distributed_type: DEEPSPEED\nnum_machines: 1\nnum_processes: 8\ndeepspeed_config:\n"
    "  zero_stage: 0\n  deepspeed_multinode_launcher: pdsh\n",
}


@pytest.fixture(scope="session")
def programs():
    """The `bin` folder of an environment with the PyTorch image's packages, Accelerate and DeepSpeed."""
    image, extra = ROOT / "workloads/pytorch/requirements-cpu.txt", Path(__file__).with_name("requirements.txt")
    venv = CACHE / f"launchers-{hashlib.sha256(image.read_bytes() + extra.read_bytes()).hexdigest()[:12]}"
    with locked(CACHE / "locks/launchers", "the launchers"):
        if not (venv / "ready").exists():
            run(sys.executable, "-m", "venv", "--clear", venv)
            in_venv = {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
            run("sh", ROOT / "workloads/scripts/install.sh", image, env=in_venv)
            run("sh", ROOT / "workloads/scripts/torchvision-for-cpu.sh", env=in_venv)
            run(venv / "bin/pip", "install", "--requirement", extra)
            (venv / "ready").touch()
    return venv / "bin"


@pytest.fixture
def start(node, programs, monkeypatch):
    monkeypatch.setattr(pods, "TIMEOUT", 600)
    for name, text in CONFIGS.items():
        node.write(name, f"compute_environment: LOCAL_MACHINE\n{text}")
    env = {
        "PATH": f"{programs}:/usr/bin:/bin",
        "MASTER_PORT": pods.free_port(),
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_EXTENSIONS_DIR": programs.parent / "extensions",
    }

    def start(line, **changes):
        shape = {"workers": 2, "gpus_per_worker": 2} | changes
        return [node.start(shlex.split(line), env, worker=index, **shape) for index in range(shape["workers"])]

    return start


def finish(workers):
    """A failed worker ends the wait, because its peers would wait for it."""
    pods.eventually(lambda: any(w.exit_code for w in workers) or all(w.exit_code == 0 for w in workers))
    assert not any(worker.exit_code for worker in workers), "\n".join(worker.stderr for worker in workers)


@pytest.mark.parametrize(
    ("library", "line", "changes", "ranks"),
    [
        ("torch", "torchrun train.py", {}, 4),
        ("torch", "bash -c 'python -m torch.distributed.launch --nnodes 2 train.py'", {"gpus_per_worker": 1}, 2),
        ("accelerate", "accelerate launch train.py", {}, 4),
        ("accelerate", "accelerate launch train.py", {"gpus_per_worker": 1, "gpu_check": "Warn"}, 2),
        ("accelerate", "accelerate launch train.py", {"gpus_per_worker": 0}, 2),
        ("accelerate", "accelerate launch train.py", {"workers": 1, "processes": "PerWorker"}, 2),
        ("accelerate", "accelerate launch --config_file one-machine.yaml train.py", {"gpus_per_worker": 1}, 2),
        ("accelerate", "accelerate launch --config_file laptop.yaml train.py", {}, 4),
        ("torch", "accelerate launch --config_file deepspeed.yaml train.py", {"gpus_per_worker": 1}, 2),
        ("accelerate", "bash -c 'accelerate launch --cpu train.py'", {"gpus_per_worker": 0}, 2),
        ("accelerate", "bash accelerate.sh", {}, 4),
        ("accelerate", "python train.py", {"gpus_per_worker": 1}, 2),
        ("deepspeed", "deepspeed train.py", {}, 4),
        ("deepspeed", "deepspeed train.py", {"workers": 1}, 2),
        ("deepspeed", "bash deepspeed.sh", {"gpus_per_worker": 0}, 2),
    ],
    ids=str,
)
def test_the_whole_gang_trains_one_model(node, start, library, line, changes, ranks):
    node.script(SETUP + STEP[library] + FINISH)
    node.write("accelerate.sh", ACCELERATE_IN_SHELL)
    node.write("deepspeed.sh", DEEPSPEED_IN_SHELL)
    finish(start(line, **changes))
    trained = sorted(json.loads(file.read_text()) for file in node.directory.glob("trained-*"))
    assert trained == [[rank, ranks, trained[0][2]] for rank in range(ranks)]


def test_accelerate_leaves_every_gpu_to_a_jobs_only_process(node, start):
    """In any distributed mode, Accelerate would hold the process to one GPU."""
    node.script("from accelerate import PartialState\nmark('mode', PartialState().distributed_type.value)")
    finish(start("python train.py", workers=1, processes="PerWorker"))
    assert node.read("mode") == "NO"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bash -c 'accelerate launch --config_file one-machine.yaml train.py'", "num_machines is 1"),
        ("sh -c 'echo train.py | xargs deepspeed'", "--hostfile and --no_ssh are not given"),
        ("python -c 'from torch.distributed.run import main; main()' --standalone --nnodes 1 train.py", "on 1 of"),
    ],
)
def test_a_launch_that_shows_only_when_it_runs_is_stopped(node, start, line, cause):
    node.script("wait_for('never')")
    for worker in start(line, processes="PerWorker"):
        assert (worker.wait(), worker.report["invalid"]) == (2, True)
        assert cause in worker.report["failure"]["output"]


@pytest.mark.parametrize("launcher", ["accelerate launch", "accelerate launch --cpu", "deepspeed"])
def test_on_sigterm_all_ranks_can_save_together(node, start, launcher):
    node.script(
        """
        signal.signal(signal.SIGTERM, lambda *_: mark(f"told-{rank}"))
        mark(f"ready-{rank}")
        wait_for("told-0")
        wait_for("told-1")
        mark(f"saved-{rank}")
        sys.exit(143)
        """
    )
    (worker,) = start(f"{launcher} train.py", workers=1)
    pods.eventually(lambda: worker.exit_code is not None or (node.has("ready-0") and node.has("ready-1")))
    worker.signal()
    assert worker.wait() != 0
    assert (node.has("saved-0"), node.has("saved-1")) == (True, True), worker.stderr


@pytest.mark.parametrize(
    ("launcher", "make_parser"),
    [
        (Torchrun, "from torch.distributed.run import get_args_parser; parser = get_args_parser()"),
        (Accelerate, "from accelerate.commands.launch import launch_command_parser as make; parser = make()"),
        (
            DeepSpeed,
            "import argparse; argparse.ArgumentParser.parse_args = lambda self, args: self\n"
            "from deepspeed.launcher.runner import parse_args; parser = parse_args()",
        ),
    ],
    ids=["torchrun", "accelerate", "deepspeed"],
)
def test_sublet_knows_every_option_that_takes_no_value(programs, launcher, make_parser):
    """Sublet would mistake the script for the value of any switch that it did not know."""
    listing = "print(*(name for a in parser._actions if a.nargs == 0 for name in a.option_strings))"
    switches = run(programs / "python", "-c", f"{make_parser}\n{listing}").splitlines()[-1].split()
    names = {launcher.syntax.short.get(name[1:], name.lstrip("-").replace("-", "_")) for name in switches}
    assert names <= set(launcher.syntax.switches)
