"""The Prometheus metrics about notebooks. Every label's value comes from a fixed list."""

from typing import get_args

from prometheus_client import Counter

from sublet.api.loan import Cause
from sublet.api.reasons import BLOCKED_CURES

BLOCKED = Counter("sublet_blocked_idle_gpu_hours", "Idle GPU time that could not be lent.", ["reason", "cure"])
LENT = Counter("sublet_lent_gpu_hours", "GPU time that notebooks have lent.")
LOANS = Counter("sublet_loans", "Notebooks restarted or stopped to free GPUs.", ["cause"])
FAILED_SAVES = Counter("sublet_failed_saves", "Moves called off because the state was not saved.", ["reason"])

# Every series starts at 0, because Prometheus sees no increase in one that first appears at 1.
for _cause in get_args(Cause):
    LOANS.labels(_cause)
for _reason in BLOCKED_CURES:
    FAILED_SAVES.labels(_reason)
