"""Gives each of the soak's Jupyter servers and kernels the wrong clock of its node. Python runs this at start-up.

File timestamps stay correct, as they do on a network volume.
"""

import datetime
import os
import sys
import time
from typing import Any

_SKEW = float(os.environ["CLOCK_SKEW_SECONDS"])
_true_time = time.time
_TrueDatetime = datetime.datetime


class _AnyDatetime(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _TrueDatetime)


class _SkewedDatetime(_TrueDatetime, metaclass=_AnyDatetime):
    @classmethod
    def now(cls, tz: datetime.tzinfo | None = None) -> Any:
        return cls.fromtimestamp(time.time(), tz)


vars(time).update(time=lambda: _true_time() + _SKEW, time_ns=lambda: int((_true_time() + _SKEW) * 1e9))
vars(datetime).update(datetime=_SkewedDatetime)
sys.modules["debugpy"] = None  # type: ignore[assignment]  # Importing it is a third of a kernel's start.
