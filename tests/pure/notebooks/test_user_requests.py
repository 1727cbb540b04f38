from datetime import timedelta

import pytest

from sublet.jupyter import Requests
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.eligibility.user_requests import pins_for, user_requests_of
from tests.pure.notebooks.build import loan, notebook, raw_pod
from tests.pure.planner.build import at

HOUR = 3600


def user_requests(on_pod=None, on_owner=None, typed=None, record=None, started=0):
    subject = notebook(raw_pod(started=started, metadata={"annotations": on_pod or {}}), record=record)
    activity = Activity("lab-0", at(60), magic_requests=typed or Requests(), owner_annotations=on_owner or {})
    return user_requests_of(subject, activity, at(60))


@pytest.mark.parametrize(
    "text", ["2030-01-01T02:00:00Z", "2030-01-01T11:00:00+09:00", "2030-01-01 02:00", " 2030-01-01t02:00:00z"]
)
def test_times_are_read_as_utc_instants(text):
    assert user_requests(on_owner={"sublet.dev/keep-until": text}).kept_until(at(60)) == at(2 * HOUR)


@pytest.mark.parametrize("text", ["tomorrow", "", "9999-12-31T23:59:59-23:00"])
def test_a_time_that_cannot_be_read_is_reported(text):
    result = user_requests(on_pod={"sublet.dev/keep-until": text})
    assert (result.pins, "sublet.dev/keep-until is not a time" in result.problem) == ((), True)


def test_no_series_of_requests_pins_for_more_than_the_allowance_in_a_day():
    pins, pinned = [], []
    for minute in range(0, 72 * 60, 10):  # a script that asks again, for ever, every ten minutes
        pins = pins_for(pins, at(minute * 60 + 100 * HOUR), timedelta(hours=8), at(minute * 60))
        pinned.append(pins[-1].end > at(minute * 60))
        assert len(pins) <= 32
    assert max(sum(pinned[start : start + 144]) for start in range(len(pinned))) == 48
    assert sum(pinned) > 48


def test_a_withdrawn_request_ends_its_pin_and_an_unseen_one_does_not():
    record = loan(pins=[{"start": at(0), "end": at(HOUR), "asked": at(HOUR)}])
    assert user_requests(record=record).kept_until(at(60)) is None
    assert user_requests_of(notebook(raw_pod(), record=record), None, at(60)).kept_until(at(60)) == at(HOUR)


def test_each_value_on_an_owner_counts_once():
    first = user_requests(on_owner={"sublet.dev/claim": "true"})
    answered = loan(handled=first.on_owner)
    assert first.claim
    assert not user_requests(on_owner={"sublet.dev/claim": "true"}, record=answered).claim
    assert user_requests(on_owner={"sublet.dev/claim": "again"}, record=answered).claim
    assert not user_requests(on_owner={"sublet.dev/claim": "false"}).claim


def test_what_was_typed_counts_whatever_the_nodes_clock_says():
    assert user_requests(typed=Requests(lend=at(30)), started=HOUR).lend
