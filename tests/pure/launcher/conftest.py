import subprocess
from pathlib import Path

import pytest

from .pods import PYTHON, Node, mount_config_map

STAND_INS = Path(__file__).parent / "stand_ins"


def _compile(source, library):
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, STAND_INS / source, "-ldl"], check=True)


@pytest.fixture(scope="session")
def mount(tmp_path_factory):
    directory = tmp_path_factory.mktemp("config-map")
    mount_config_map(directory)
    # Compiling in advance only speeds up the tests. Those in test_delivery.py use a mount without bytecode.
    packages = [entry for entry in directory.glob("[a-z]*") if entry.is_dir()]
    subprocess.run([PYTHON, "-m", "compileall", "-q", directory, *packages], check=True)
    return directory


@pytest.fixture
def node(tmp_path, mount):
    node = Node(tmp_path, mount)
    yield node
    for worker in node.workers:
        worker.destroy()


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """The variables that give a worker the stand-in NVIDIA driver."""
    directory = tmp_path_factory.mktemp("driver")
    _compile("nvidia.c", directory / "libcuda.so.1")
    (directory / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    return {"LD_LIBRARY_PATH": directory}


@pytest.fixture(scope="session")
def resolver(tmp_path_factory):
    library = tmp_path_factory.mktemp("resolver") / "resolver.so"
    _compile("resolver.c", library)
    return library


@pytest.fixture
def dns(node, resolver):
    """The variables under which a name resolves once the node has a file of that name."""
    return {"LD_PRELOAD": resolver, "STANDIN_DNS": node.directory}
