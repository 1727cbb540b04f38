"""Work out from dcgm-exporter's samples when one pod's GPUs were busy, and since when they have been quiet.

This module is pure. Its times are Unix times, all by the same clock.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise

from sublet.dcgm.api import Series

_UTILISATION = "DCGM_FI_DEV_GPU_UTIL"
_ENGINE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
_FULL_SCALE = {_UTILISATION: 100, _ENGINE: 1, "DCGM_FI_DEV_ENC_UTIL": 100, "DCGM_FI_DEV_DEC_UTIL": 100}
_NOISE = 0.005  # A fraction of full scale. Anything below it rounds to 0 %.

# An exporter that has lost its GPUs keeps serving its last values, which looks like an idle GPU. These metrics change
# even on an idle GPU, so they serve as a heartbeat.
_HEARTBEATS = ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "DCGM_FI_DEV_POWER_USAGE")

METRICS = (*_FULL_SCALE, *_HEARTBEATS)

_SHARING = "and set KUBERNETES_VIRTUAL_GPUS=true on it if GPUs are time-sliced"
MISSING = f"Prometheus has no metrics for its GPUs; check that it scrapes dcgm-exporter with pod labels, {_SHARING}"
_PARTIAL = f"Prometheus has metrics for only some of its GPUs; check dcgm-exporter's log, {_SHARING}"
STALE = "its GPU metrics are stale; check that dcgm-exporter runs on its node and is scraped at least once a minute"
_FROZEN = "its GPU metrics are frozen; restart dcgm-exporter on its node"
_UNMEASURED = f"its GPU metrics do not measure work; export {_UTILISATION}, or {_ENGINE} for MIG"
_NO_HEARTBEAT = f"a quiet GPU cannot be told from a frozen exporter; export {' or '.join(_HEARTBEATS)}"


@dataclass(frozen=True)
class GpuUse:
    """What the metrics say about one pod's GPUs. All times are by the operator's clock."""

    last_busy: datetime | None
    """The time of the latest sample in the window that shows work on any of the pod's GPUs."""
    quiet_since: datetime | None
    """Since when reliable samples have shown, with no gap up to now, that all of the pod's GPUs are idle."""
    error: str | None
    """Why the metrics are unreliable, and the cure. The text stays the same for as long as the cause does."""
    doubt: str | None = None
    """Why metrics that are otherwise reliable can never give a `quiet_since`, and the cure."""


@dataclass
class _Gpu:
    """The times at which each kind of sample was taken on one GPU."""

    busy: list[float] = field(default_factory=list)
    measured: list[float] = field(default_factory=list)
    """Samples of a metric for which zero means that there is no work."""
    heartbeat_read: list[float] = field(default_factory=list)
    heartbeat_changed: list[float] = field(default_factory=list)

    def add(self, labels: dict[str, str], samples: list[tuple[float, float]]) -> None:
        metric = labels.get("__name__", "")
        if metric in _HEARTBEATS:
            self.heartbeat_read += [time for time, _ in samples]
            self.heartbeat_changed += [time for (_, before), (time, value) in pairwise(samples) if value != before]
        elif scale := _FULL_SCALE.get(metric):
            # DCGM reports a value that it could not read as a huge number.
            shares = [(time, value / scale) for time, value in samples if 0 <= value <= 2 * scale]
            self.busy += [time for time, share in shares if share >= _NOISE]
            if metric == _ENGINE or (metric == _UTILISATION and "GPU_I_ID" not in labels):
                self.measured += [time for time, _ in shares]


def evaluate(series: Iterable[Series], *, gpus: int, since: float, now: float, max_gap: float) -> GpuUse:
    seen = _by_gpu(series, since)
    last_busy = max((time for gpu in seen for time in gpu.busy), default=None)
    busy_at = None if last_busy is None else _instant(min(last_busy, now))
    current = [gpu for gpu in seen if _run_start(gpu.measured, now, max_gap) is not None]
    if error := _error(seen, current, gpus, now, max_gap):
        return GpuUse(busy_at, None, error)
    if not all(gpu.heartbeat_read for gpu in current):
        return GpuUse(busy_at, None, None, _NO_HEARTBEAT)
    starts = [start for gpu in current if (start := _quiet_since(gpu, last_busy, now, max_gap)) is not None]
    return GpuUse(busy_at, _instant(min(max(starts), now)) if len(starts) == len(current) else None, None)


def _by_gpu(series: Iterable[Series], since: float) -> list[_Gpu]:
    """Group series by GPU. One metric has several series if the exporter was replaced or is scraped twice."""
    found: dict[tuple[str | None, ...], _Gpu] = defaultdict(_Gpu)
    for each in series:
        labels = each.metric
        device = ("UUID",) if "UUID" in labels else ("Hostname", "gpu")
        if samples := [(time, value) for time, value in each.values if time >= since and math.isfinite(value)]:
            found[tuple(map(labels.get, (*device, "GPU_I_ID", "vgpu")))].add(labels, samples)
    return list(found.values())


def _error(seen: list[_Gpu], current: list[_Gpu], gpus: int, now: float, max_gap: float) -> str | None:
    if not seen:
        return MISSING
    if not any(gpu.measured for gpu in seen):
        return _UNMEASURED
    if len(current) < gpus:
        return _PARTIAL if current else STALE
    return _FROZEN if any(_frozen(gpu, now, max_gap) for gpu in current) else None


def _frozen(gpu: _Gpu, now: float, max_gap: float) -> bool:
    watched_since = _run_start(gpu.heartbeat_read, now, max_gap)
    return watched_since is not None and now - max([watched_since, *gpu.heartbeat_changed]) > 2 * max_gap


def _quiet_since(gpu: _Gpu, last_busy: float | None, now: float, max_gap: float) -> float | None:
    alive_since = _run_start(gpu.heartbeat_changed, now, max_gap)
    if alive_since is None:
        return None
    quiet = [time for time in gpu.measured if time >= alive_since and (last_busy is None or time > last_busy)]
    return _run_start(quiet, now, max_gap)


def _run_start(times: list[float], now: float, max_gap: float) -> float | None:
    """Return the start of the run of `times` that reaches `now` with no gap longer than `max_gap`, if there is one."""
    start = None
    for time in sorted(times, reverse=True):
        if (now if start is None else start) - time > max_gap:
            break
        start = time
    return start


def _instant(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)
