"""The signal handling and the time-outs that every tier of tests shares."""

import signal

import pytest

# Each is about four times the length of the tier's longest test. Slow tests keep the limit in pyproject.toml.
_TIMEOUT_SECONDS = {"tests/pure": 150, "tests/api": 300, "tests/cluster": 330}


def pytest_configure():
    """Lets the processes that tests start be interrupted by SIGINT.

    A shell starts a background command with SIGINT ignored, and child processes would inherit that. Handlers are not
    inherited, so setting one here gives the children the default action again.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish(session):
    """Gives each test a time-out. A tier's first test keeps the long default, because it also sets up the tier."""
    for tier, seconds in _TIMEOUT_SECONDS.items():
        for item in [each for each in session.items if each.nodeid.startswith(tier)][1:]:
            if not item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.timeout(seconds))
