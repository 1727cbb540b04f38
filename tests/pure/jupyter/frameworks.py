"""A Python with the machine-learning libraries, which are too big for the development environment."""

import hashlib
import shutil
import sys

from dev.locking import locked
from dev.paths import CACHE, ROOT
from dev.shell import run

PACKAGES = [
    *("torch==2.13.0", "lightning==2.6.6", "transformers==5.27.1", "keras==3.16.0", "tensorflow-cpu==2.22.1"),
    *("jax==0.10.2", "flax==0.12.8", "spacy==3.8.21", "xgboost-cpu==3.2.0", "polars==2.2.0"),
    *("scikit-learn", "matplotlib", "pandas", "ipykernel", "jupyter-server"),
]


def python_with_frameworks():
    pins = ROOT / "dev" / "requirements.txt"
    digest = hashlib.sha256(repr((PACKAGES, sys.version, pins.read_text())).encode()).hexdigest()[:16]
    venv = CACHE / f"frameworks-{digest}"
    with locked(venv.with_suffix(".lock"), "the machine-learning libraries"):
        if not (venv / "complete").exists():
            shutil.rmtree(venv, ignore_errors=True)
            run(sys.executable, "-m", "venv", venv)
            run(venv / "bin" / "python", "-m", "pip", "install", "--quiet", "--constraint", pins, *PACKAGES)
            (venv / "complete").touch()
    return str(venv / "bin" / "python")
