"""Fair sharing: each namespace's past use of GPUs, as a decaying average, and the share that it is due."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sublet.planner.policy import Policy

_FORGOTTEN_BELOW = 0.001


@dataclass(frozen=True, slots=True)
class Usage:
    """The averages at `time`. Those of any later time follow from them, for as long as `held` does not change."""

    time: datetime
    held: Mapping[str, int] = field(default_factory=dict)
    averages: Mapping[str, float] = field(default_factory=dict)

    def at(self, now: datetime, half_life: timedelta) -> dict[str, float]:
        kept = 0.5 ** max(0.0, (now - self.time) / half_life)
        averages = {
            namespace: self.averages.get(namespace, 0) * kept + self.held.get(namespace, 0) * (1 - kept)
            for namespace in (*self.averages, *self.held)
        }
        return {namespace: average for namespace, average in averages.items() if average >= _FORGOTTEN_BELOW}

    def changed(self, now: datetime, held: Mapping[str, int], half_life: timedelta) -> "Usage":
        held = {namespace: gpus for namespace, gpus in held.items() if gpus > 0}
        return self if held == self.held else Usage(now, held, self.at(now, half_life))


def fair_shares(policy: Policy, capacity: int, demand: Mapping[str, int]) -> dict[str, float]:
    """Divides the GPUs among namespaces by water-filling.

    Each share starts at the namespace's guarantee. It grows in proportion to its weight, up to its cap or its demand,
    until the GPUs run out.
    """
    bounds = {}
    for namespace, wanted in demand.items():
        share = policy.of(namespace)
        most = wanted if share.cap is None else min(wanted, share.cap)
        bounds[namespace] = share.weight, min(share.guarantee, most), most
    # The total is a piecewise linear function of the water level. It bends where a share starts or stops growing.
    bends = sorted(
        bend for weight, least, most in bounds.values() for bend in ((least / weight, weight), (most / weight, -weight))
    )
    level, slope, total = 0.0, 0.0, float(sum(least for _, least, _ in bounds.values()))
    for bend, change in bends:
        if total + slope * (bend - level) >= capacity:
            level += (capacity - total) / slope if total < capacity else 0
            break
        level, slope, total = bend, slope + change, total + slope * (bend - level)
    return {name: round(min(most, max(least, weight * level)), 6) for name, (weight, least, most) in bounds.items()}
