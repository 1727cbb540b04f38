"""Python runs this at the start of each of the soak's Jupyter servers and kernels, to give it its node's wrong clock.

The times of files stay right, as they do on a network volume.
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
