"""What every tier of tests needs."""

import signal


def pytest_configure():
    """A shell starts a background command with SIGINT ignored, and the processes that tests start would inherit that.

    They inherit no handler, so setting one here gives them the default action again.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)
