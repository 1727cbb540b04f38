"""Probing a real Jupyter server whose machine has a wrong clock, or one that is set while Sublet watches."""

import os
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from sublet import clock, jupyter
from sublet.notebooks.activity import probes
from sublet.notebooks.activity.model import usable
from sublet.notebooks.eligibility.user_requests import user_requests_of
from tests.pure.jupyter.lab import Lab
from tests.pure.notebooks.build import loan, notebook, raw_pod

HOUR = timedelta(hours=1)

# The server and its kernels read from a file how far their clock is off.
WRONG_CLOCK = """
import datetime, os, pathlib, time
import jupyter_server._tz
real = time.time
def wrong():
    return real() + float(pathlib.Path(__file__).with_name("offset").read_text())
jupyter_server._tz.utcnow = lambda: datetime.datetime.fromtimestamp(wrong(), datetime.UTC)
if os.environ["WRONG"] == "everywhere":
    time.time = wrong
"""


class Watched:
    """A notebook on a node with a wrong clock, and what the operator has seen of its use."""

    def __init__(self, folder, offset, where):
        self.lab, self.folder, self.activity, self.record = Lab(folder), folder, None, None
        (folder / "sitecustomize.py").write_text(WRONG_CLOCK)
        self.set_clock(offset)
        self.started = clock.now() + offset
        self.created = clock.now() - 24 * HOUR
        self.lab.start({"PYTHONPATH": str(folder), "WRONG": where})

    def set_clock(self, offset):
        (self.folder / "next").write_text(str(offset.total_seconds()))
        (self.folder / "next").replace(self.folder / "offset")

    @property
    def notebook(self):
        pod = raw_pod(owner=None, metadata={"creationTimestamp": self.created})
        pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"] = self.started
        pod["spec"]["containers"][0]["env"] = [{"name": "JUPYTER_TOKEN", "value": self.lab.token}]
        found = notebook(pod)
        object.__setattr__(found, "loan", self.record)
        return found

    async def probe(self):
        """Returns since when the notebook counts as quiet."""

        async def route(pod, port):
            return self.lab.server.host, self.lab.server.port

        deps = SimpleNamespace(route=route, client=None, prometheus=None)
        self.activity = await probes.gather(deps, self.notebook, self.activity, "")
        assert self.activity.error is None
        return self.activity.quiet_since(self.notebook.pod)

    async def run(self, code="x = 1"):
        """Returns a time just before the cell."""
        before = clock.now()
        self.output = await self.lab.run(code)
        return before

    async def user_requests(self):
        await self.probe()
        return user_requests_of(self.notebook, self.activity, clock.now())


@pytest.fixture
async def watch(tmp_path):
    started = []

    async def start(offset=timedelta(0), where="everywhere"):
        started.append(Watched(tmp_path, offset, where))
        await started[0].lab.ready()
        return started[0]

    yield start
    started[0].lab.stop()


@pytest.mark.parametrize(("offset", "where"), [(-HOUR, "in Jupyter's API"), (HOUR, "everywhere")])
async def test_use_is_dated_by_the_operators_clock_and_quiet_adds_up(watch, offset, where):
    watched = await watch(offset, where)
    before = await watched.run()
    probed = clock.now()
    quiet_since = await watched.probe()
    assert before <= quiet_since < probed + (clock.now() - probed) / 2  # by its age, and not at the probe's end
    assert await watched.probe() == quiet_since

    for step in (-3 * HOUR, 3 * HOUR):
        watched.set_clock(step)
        assert await watched.probe() == quiet_since
        assert not (await jupyter.read_activity(watched.lab.server, watched.activity.marks)).used_since(
            watched.activity.marks
        )
        before = await watched.run()
        assert (await jupyter.read_activity(watched.lab.server)).used_since(watched.activity.marks)
        assert before <= (quiet_since := await watched.probe()) <= clock.now()

    await watched.lab.close_all()
    assert await watched.probe() == quiet_since


async def test_a_clock_that_was_put_forward_while_the_operator_was_down_hastens_nothing(watch):
    watched = await watch(-HOUR)
    before = await watched.run()
    watched.set_clock(timedelta(0))
    # The correction falls short by the time that the server took to start.
    assert await watched.probe() >= before - (before - watched.created - 24 * HOUR)


async def test_an_edit_counts_from_when_it_was_made(watch):
    watched = await watch(-HOUR)
    path = watched.lab.home / "train.py"
    path.touch()
    os.utime(path, (time.time() - 600,) * 2)
    inside = await jupyter.look_inside(watched.lab.server, {}, find_work=False)
    (age,) = inside.ages.values()
    assert timedelta(minutes=9) < age < timedelta(minutes=12)


async def test_a_last_use_on_record_from_a_fast_clock_does_not_keep_a_notebook_active(watch):
    watched = await watch()
    watched.record = loan(since=clock.now() - HOUR, lastUsed=clock.now() + HOUR)
    assert await watched.probe() == await watched.probe() < watched.activity.time


async def test_setting_the_operators_own_clock_changes_no_age(watch, monkeypatch):
    watched = await watch()
    await watched.run()
    quiet_since = await watched.probe()
    for step in (HOUR, -HOUR):
        monkeypatch.setattr(clock, "_offset", step)
        assert usable(watched.activity, watched.notebook, clock.now()) is None
        assert abs(await watched.probe() - step - quiet_since) < timedelta(seconds=1)


@pytest.mark.parametrize("offset", [-48 * HOUR, 48 * HOUR])
async def test_requests_are_dated_by_the_operator_and_answered_by_a_restart(watch, offset):
    watched = await watch(offset)
    await watched.probe()
    before = await watched.run("%sublet keep 2h\n%sublet claim")
    assert "out of date" not in watched.output
    user_requests = await watched.user_requests()
    assert user_requests.claim
    assert before + 2 * HOUR <= user_requests.pins[-1].asked <= clock.now() + 2 * HOUR

    watched.activity = None  # the operator restarts
    watched.set_clock(-offset)
    again = await watched.user_requests()
    assert (again.claim, again.pins[-1].asked) == (True, user_requests.pins[-1].asked)

    watched.started -= 5 * HOUR  # the notebook restarts, on a node with a slower clock
    again = await watched.user_requests()
    assert (again.claim, again.pins[-1].asked) == (False, user_requests.pins[-1].asked)
    await watched.run("%sublet lend")
    assert (await watched.user_requests()).lend
