"""Tests of following logs through faults, against a fake API server. tests/cluster reads real logs."""

import sys
import threading
from types import SimpleNamespace

import pytest

from sublet.api import GpuTrainingJob
from sublet.cli.logs import print_lines
from sublet.client import CannotConnect, Forbidden
from sublet.client.logs import Logs
from tests.objects import job


class Lines:
    def __init__(self, items, error=None):
        self._items, self._error = items, error

    def __iter__(self):
        yield from (item.encode() for item in self._items)
        if self._error:
            raise self._error

    def interrupt(self):
        pass


class Silence(threading.Event):
    interrupt = threading.Event.set

    def __iter__(self):
        self.wait()
        return iter(())


class Server:
    """One worker, whose container runs until its answers are used up."""

    def __init__(self, *answers):
        self.answers, self.asked, self.followed = list(answers), [], []

    def get(self, where):
        state = {"running" if len(self.answers) > 1 else "terminated": {}}
        labels = {"sublet.dev/attempt": "1", "sublet.dev/worker": "1"}
        return {
            "metadata": {"name": "w", "uid": "w", "labels": labels, "ownerReferences": [{"uid": "1"}]},
            "status": {"containerStatuses": [{"name": "trainer", "containerID": "c", "state": state}]},
        }

    def items(self, where, params):
        impostor = self.get(where)
        impostor["metadata"] |= {"name": "other", "ownerReferences": []}
        return [self.get(where), impostor]

    def pages(self, where, params):
        return [{"metadata": {"resourceVersion": "1"}, "items": [self.get(where)]}]

    def stream(self, where, params, idle_timeout):
        if "watch" in params:
            return Silence()
        self.asked.append(params.get("sinceTime"))
        self.followed.append(params["follow"])
        return self.answers.pop(0)


def logs(server, **spec):
    return Logs(
        SimpleNamespace(api=server), GpuTrainingJob.model_validate(job(**spec) | {"metadata": {"uid": "1"}}), None, None
    )


def at(second, text):
    return f"2030-01-01T09:00:{second:012.9f}+09:00 {text}"


def test_a_lost_connection_neither_drops_nor_repeats_a_line():
    early = [at(1.5, "a"), at(2.1, "same"), at(2.1, "same")]
    server = Server(Lines(early, CannotConnect("lost")), Lines([*early[1:], at(2.1, "same"), at(3, "b")]))
    assert [line.text for line in logs(server).follow(lambda: not server.answers)] == ["a", "same", "same", "same", "b"]
    assert server.asked == [None, "2030-01-01T00:00:02Z"]


def test_a_refusal_ends_it():
    with pytest.raises(Forbidden):
        list(logs(Server(Lines([], Forbidden("no", 403)))).follow(lambda: False))


def test_lines_are_labelled_and_cannot_steer_a_terminal():
    raw = [at(1, "[rank 3]   \x1b[2Jloss\x07"), at(2, "[rank 2] 1%\r[rank 2] 99%\r"), at(3, "sublet: hello"), "gone"]
    several = logs(Server(Lines(raw)), framework="pytorch", gpusPerWorker=2).so_far()
    assert list(map(str, several)) == ["[rank 3]   loss", "[rank 2] 99%", "[worker 1] sublet: hello"]
    assert str(next(logs(Server(Lines(raw)), gpusPerWorker=2).so_far())) == "[rank 1] [rank 3]   loss"


def test_only_the_state_of_a_progress_bar_that_nothing_has_replaced_is_shown():
    raw = [at(1, "1%\r\r"), at(2, "\r100%"), at(3, "a line from Windows\r"), at(4, "5%\r\r"), at(5, "6%\r\r")]
    lines = [(line.text, line.passing) for line in logs(Server(Lines(raw))).so_far()]
    assert lines == [("100%", False), ("a line from Windows", False), ("6%", True)]


@pytest.mark.parametrize("error", [None, CannotConnect("lost")])
def test_a_follower_sees_the_last_state_of_a_bar_that_stalled_long_ago_and_then_each_new_one(error):
    old = [f"2020-01-01T00:00:0{n}Z {text}" for n, text in enumerate(["10%\r\r", "hello", "\r50%\r\r"])]
    new = [at(1, "\r60%\r\r"), at(2, "\r70%\r\r")]
    backlog = [Lines(old, error), Lines(old[2:])] if error else [Lines(old)]
    server = Server(*backlog, Lines([old[2], *new]), Lines(new[1:]))
    assert [line.text for line in logs(server).follow(lambda: not server.answers)] == ["hello", "50%", "60%", "70%"]
    assert server.followed == ["false"] * len(backlog) + ["true", "false"]


def test_a_terminal_keeps_an_unfinished_bar_below_the_lines_of_other_ranks(capsys, monkeypatch):
    def screen(*texts):
        raw = Lines([at(1, text) for text in texts])
        server = Server(Lines([]), raw, Lines([]))
        print_lines(logs(server, framework="pytorch", gpusPerWorker=2).follow(lambda: not server.answers))
        return [row.rpartition("\r\x1b[K")[2] for row in capsys.readouterr().out.split("\n")[:-1]]

    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    stalled = "[rank 0] 50%\r\r", "[rank 1] hello"
    assert screen(*stalled) == ["[rank 1] hello", "[rank 0] 50%"]
    assert screen(*stalled, "[rank 0] \r[rank 0] 100%") == ["[rank 1] hello", "[rank 0] 100%"]
    assert screen(*stalled, "[rank 0] \r[rank 0]     \r\r") == ["[rank 1] hello"]
