"""Checkpoints, with one rank whose whole state is the list of steps that it has taken."""

import json
import os
import signal
from functools import partial

import pytest

from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.checkpointing import Progress
from sublet_workloads.common.distributed import Gang
from sublet_workloads.common.output import WorkloadError
from sublet_workloads.common.training import rescale_step


class Alone(Gang):
    def total(self, value):
        return value

    def from_leader(self, content):
        return content


class Steps(list):
    checkpoint_name = "checkpoint.json"

    def dump(self, header):
        return json.dumps([self, header]).encode()

    def load(self, content):
        self[:], header = json.loads(content)
        return header


def train(directory, interval=1e9, seed=0, at_step_3=lambda: None):
    progress = Progress(Alone(0, 1), Volume(directory), Steps(), {"--seed": seed}, interval)
    with progress.training():
        for step in range(progress.step, 6):
            if step == 3:
                at_step_3()
            progress.state.append(step)
            progress.advance()
    return progress.first_step, progress.state


def crash():
    raise MemoryError


def test_sigterm_finishes_the_step_and_the_next_run_goes_on_from_it(tmp_path):
    with pytest.raises(SystemExit) as stop:
        train(tmp_path, at_step_3=lambda: signal.raise_signal(signal.SIGTERM))
    assert stop.value.code == 143
    assert train(tmp_path) == (4, [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(("interval", "resumes_at"), [(0, 3), (1e9, 0)])
def test_a_crash_loses_only_the_steps_since_the_last_interval(tmp_path, interval, resumes_at):
    with pytest.raises(MemoryError):
        train(tmp_path, interval, at_step_3=crash)
    assert train(tmp_path) == (resumes_at, [0, 1, 2, 3, 4, 5])


def test_a_write_that_is_cut_short_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    with pytest.raises(MemoryError):
        train(tmp_path, interval=0, at_step_3=lambda: monkeypatch.setattr(os, "fsync", lambda _: crash()))
    monkeypatch.undo()
    assert train(tmp_path) == (3, [0, 1, 2, 3, 4, 5])


@pytest.mark.parametrize(("ranks", "step"), [(1, 46 + 20), (2, 23 + 10), (3, 15 + 6), (8, 5 + 2)])
def test_a_run_whose_steps_grow_with_its_ranks_resumes_at_another_size(tmp_path, ranks, step):
    header = {"step": 23 + 10, "settings": {"--seed": 0, "at world size": 2}}
    (tmp_path / "checkpoint.json").write_text(json.dumps([[], header]))
    progress = Progress(
        Alone(0, ranks), Volume(tmp_path), Steps(), {"--seed": 0}, 1e9, partial(rescale_step, 46, ranks)
    )
    with progress.training():
        assert progress.step == step
    assert json.loads((tmp_path / "checkpoint.json").read_text())[1]["settings"]["at world size"] == ranks


def test_a_finished_run_is_not_trained_again(tmp_path):
    train(tmp_path)
    assert train(tmp_path, at_step_3=crash) == (6, [0, 1, 2, 3, 4, 5])


def test_another_runs_checkpoint_is_refused(tmp_path):
    train(tmp_path)
    with pytest.raises(WorkloadError, match="from a run with --seed 0, and this one has --seed 1"):
        train(tmp_path, seed=1)


@pytest.mark.parametrize("content", ["", "[[0, 1"])
def test_a_damaged_checkpoint_is_refused_and_kept(tmp_path, content):
    (tmp_path / "checkpoint.json").write_text(content)
    with pytest.raises(WorkloadError, match=r"checkpoint\.json is damaged"):
        train(tmp_path)
    assert (tmp_path / "checkpoint.json").read_text() == content
