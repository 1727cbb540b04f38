"""Where the tooling keeps things."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "charts" / "sublet"
LOCAL = ROOT / ".local"
BIN = LOCAL / "bin"
KUBECONFIG = LOCAL / "kubeconfig"

# Everything in here is named after its content, so several clones can share one.
CACHE = Path(os.environ.get("SUBLET_CACHE_DIR") or LOCAL / "cache").resolve()
