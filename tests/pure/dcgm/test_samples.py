"""Histories that take too long to scrape: an hour of samples, 30 seconds apart."""

import math

import pytest

from sublet.dcgm.api import Series
from sublet.dcgm.samples import evaluate
from tests.prometheus import ENERGY, ENGINE, UTILISATION

NOW = 3600
HOUR = range(0, NOW + 1, 30)


def series(metric, value, times=HOUR, **labels):
    values = [(time, value(time) if callable(value) else value) for time in times]
    return Series(metric={"__name__": metric, "UUID": "GPU-a"} | labels, values=values)


def gpu(percent=0, times=HOUR, energy=float, **labels):
    return [series(UTILISATION, percent, times, **labels), series(ENERGY, energy, times, **labels)]


def verdict(history, gpus=1):
    use = evaluate(history, gpus=gpus, since=0, now=NOW, max_gap=150)
    return use.last_busy and use.last_busy.timestamp(), use.quiet_since and use.quiet_since.timestamp(), use.error


def test_quiet_starts_once_the_exporter_has_shown_that_it_is_alive():
    assert verdict(gpu()) == (None, 30, None)


def test_a_lost_scrape_is_forgiven_but_a_gap_is_not():
    assert verdict(gpu(times=[time for time in HOUR if time != 900])) == (None, 30, None)
    assert verdict(gpu(times=[time for time in HOUR if not 900 < time < 1200])) == (None, 1200, None)


def test_time_spent_frozen_is_not_quiet():
    assert verdict(gpu(energy=lambda time: 900 if 900 < time < 1800 else time)) == (None, 1800, None)


def test_an_exporter_stops_vouching_before_it_is_called_frozen():
    assert verdict(gpu(energy=lambda time: min(time, NOW - 240))) == (None, None, None)
    assert "frozen" in verdict(gpu(energy=lambda time: min(time, NOW - 330)))[2]


def test_the_gpu_that_has_been_quiet_for_the_shortest_time_decides():
    assert verdict(gpu() + gpu(times=HOUR[60:], UUID="GPU-b"), gpus=2) == (None, 1830, None)


def test_a_replaced_exporter_continues_the_run_and_a_second_scrape_is_not_a_second_gpu():
    assert verdict(gpu(times=HOUR[:60], instance="old") + gpu(times=HOUR[60:], instance="new")) == (None, 30, None)
    assert "only some" in verdict(gpu(job="one") + gpu(job="two"), gpus=2)[2]


def test_time_slices_of_one_device_count_separately_and_share_its_work():
    assert verdict(gpu(vgpu="0") + gpu(vgpu="3"), gpus=2) == (None, 30, None)
    assert verdict(gpu(70, vgpu="0")) == (NOW, None, None)


@pytest.mark.parametrize("blank", [math.nan, math.inf, -1, 2147483634])
def test_a_value_that_dcgm_could_not_read_is_neither_work_nor_quiet(blank):
    last_busy, quiet_since, error = verdict(gpu(lambda time: blank if time > 1800 else 0))
    assert (last_busy, quiet_since) == (None, None)
    assert "stale" in error


@pytest.mark.parametrize(("metric", "value"), [(ENGINE, 0.01), ("DCGM_FI_DEV_DEC_UTIL", 1)])
def test_any_metric_can_show_work(metric, value):
    assert verdict([*gpu(), series(metric, lambda time: value * (time == 600))]) == (600, 630, None)


def test_the_profiling_metric_need_not_be_exactly_zero():
    assert verdict([*gpu(), series(ENGINE, 0.00002)]) == (None, 30, None)
