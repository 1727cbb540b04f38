"""What every tier of tests needs."""

import signal

import pytest

# Each is about four times the length of the tier's longest test. Slow tests keep the limit in pyproject.toml.
_TIMEOUT_SECONDS = {"tests/pure": 150, "tests/api": 300, "tests/cluster": 330}


def pytest_configure():
    """A shell starts a background command with SIGINT ignored, and the processes that tests start would inherit that.

    They inherit no handler, so setting one here gives them the default action again.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish(session):
    """Gives each test a time-out. The first of a tier keeps the long one, because it also builds and starts things."""
    for tier, seconds in _TIMEOUT_SECONDS.items():
        for item in [each for each in session.items if each.nodeid.startswith(tier)][1:]:
            if not item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.timeout(seconds))
