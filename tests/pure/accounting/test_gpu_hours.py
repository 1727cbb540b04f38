import random
from datetime import UTC, datetime, timedelta

import pytest

from sublet.accounting.gpu_hours import GpuHours
from sublet.api import GpuUsage
from sublet.api.usage import MAX_ACCOUNTS, Uses
from sublet.client.usage import add_up
from tests.objects import GPU

START = datetime(2030, 1, 31, 20, tzinfo=UTC)


def after(hours):
    return START + timedelta(hours=hours)


def holding(**uses):
    return {"team": {("ada", GPU): Uses(**uses)}} if any(uses.values()) else {}


def save(gpu_hours, stored):
    stored |= {page: gpu_hours.statuses[page] for page in gpu_hours.unsaved}
    gpu_hours.unsaved.clear()


def read(stored, now, month=None):
    statuses = [
        GpuUsage.model_validate({"metadata": {"namespace": n}, "spec": {"month": m}, "status": status.dump()})
        for (n, m), status in stored.items()
    ]
    return add_up(statuses, now, month)


@pytest.mark.parametrize("seed", range(20))
def test_totals_are_exact_through_restarts_and_the_turn_of_a_month(seed):
    dice, stored = random.Random(seed), {}
    gpu_hours, hours, expected = GpuHours({}), 0.0, {"2030-01": 0.0, "2030-02": 0.0}
    while hours < 9:
        gpus, step = dice.choice([0, 1, 1, 4]), dice.uniform(0.01, 0.9)
        gpu_hours = GpuHours(stored) if dice.random() < 0.3 else gpu_hours
        gpu_hours.observe(holding(training=gpus, lent=2 * gpus), after(hours))
        save(gpu_hours, stored)
        in_january = max(0, min(4, hours + step) - hours)
        expected["2030-01"] += gpus * in_january
        expected["2030-02"] += gpus * (step - in_january)
        hours += step
    for month, total in expected.items():
        assert sum(row.hours.training for row in read(stored, after(hours), month)) == pytest.approx(total)
    assert read(stored, after(hours))[0].hours.lent == pytest.approx(2 * sum(expected.values()))


def test_nothing_is_written_within_an_hour_in_which_nothing_changes():
    gpu_hours = GpuHours({})
    gpu_hours.observe(holding(idle=2), after(0.1))
    save(gpu_hours, {})
    gpu_hours.observe(holding(idle=2), after(0.9))
    assert not gpu_hours.unsaved
    gpu_hours.observe({}, after(0.95))
    save(gpu_hours, {})
    gpu_hours.observe({}, after(3))
    assert not gpu_hours.unsaved


def test_an_outage_counts_for_two_hours_at_most():
    gpu_hours, stored = GpuHours({}), {}
    gpu_hours.observe(holding(in_use=1), after(0))
    save(gpu_hours, stored)
    assert read(stored, after(100))[0].hours.in_use == 2
    (gpu_hours := GpuHours(stored)).observe({}, after(100))
    save(gpu_hours, stored)
    assert read(stored, after(200))[0].hours.in_use == 2


def test_a_flood_of_user_names_is_bounded_and_loses_no_hours():
    gpu_hours, stored = GpuHours({}), {}
    gpu_hours.observe({"team": {(f"user-{n}", GPU): Uses(training=1) for n in range(1500)}}, after(0))
    save(gpu_hours, stored)
    rows = read(stored, after(1))
    assert len(rows) <= MAX_ACCOUNTS
    assert sum(row.hours.training for row in rows) == 1500
