"""Check the saved history of a soak run against Sublet's promises."""

import argparse
import sys
from pathlib import Path

from dev.faults.history import History
from dev.faults.observer import violations

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m dev.faults", description=__doc__)
    parser.add_argument("history", type=Path, help="The history.json that a soak left in .local/soak/.")
    found = violations(History.load(parser.parse_args().history))
    print("\n".join(found) or "No promise was broken.")
    sys.exit(bool(found))
