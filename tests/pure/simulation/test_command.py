import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from sublet.cli import app
from sublet.simulation.comparison import TITLES, Comparison
from sublet.simulation.replay import SCHEDULERS
from sublet.simulation.report import as_json
from sublet.simulation.scenario import Settings, Workload
from tests.pure.simulation.build import job

HEADER = "team,gpus,submit_minute,duration_minutes\n"
ODD_TEAMS = ["[/red]", "$\\frac{$", "<b>&:smile:", "_研究"]


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.csv").write_text(HEADER + "a,8,0,60\nb,8,0,60\nb,0,0,5\n")
    return lambda *options: CliRunner().invoke(app, ["simulate", "jobs.csv", *options], catch_exceptions=False)


def test_it_prints_a_table_and_keeps_progress_apart(simulate):
    result = simulate("--nodes", "1")
    lines = [line.split() for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert "8 GPUs at 200% load: 2 jobs" in result.stdout
    assert "Left out, jobs that ask for no GPU: 1" in result.stdout
    assert [TITLES[name] for name in SCHEDULERS] in lines
    assert ["5-8", "GPUs", *["30/60"] * 5] in lines
    assert "Sublet on 8 GPUs" in result.stderr


def test_json_has_each_load_and_the_chosen_schedulers(simulate):
    clusters = json.loads(simulate("--json", "--load", "50%,full,2", "--schedulers", "sublet, FIFO").stdout)["clusters"]
    assert [each["gpus"] for each in clusters] == [32, 16, 8]
    assert [each["schedulers"]["sublet"]["wait"]["mean_minutes"] for each in clusters] == [0, 0, 30]
    assert list(clusters[0]["schedulers"]) == ["sublet", "fifo"]


def test_the_commands_defaults_are_the_benchmarks(simulate):
    plain = as_json([Comparison(Workload([job(1, 0, 1)], Settings()).on(1), {})])
    assert json.loads(simulate("--json").stdout)["settings"] == json.loads(plain)["settings"]


def test_options_reach_the_settings_in_whole_minutes(simulate):
    options = "--idle-after 1h30m --save-time 90s --resume-time 0 --pause 2m,20m --checkpointing 0.25 --seed 7"
    settings = json.loads(simulate("--json", *options.split()).stdout)["settings"]
    assert (settings["idle_after"], settings["checkpointing"], settings["seed"]) == (90, 0.25, 7)
    assert settings["costs"] == {"save": 2, "restart": 1, "checkpoint": 1, "resume": 0}
    assert settings["habits"]["pause"] == {"median": 2, "p90": 20}


def test_a_policy_changes_who_waits(simulate, tmp_path):
    (tmp_path / "values.yaml").write_text("policy: {namespaces: {b: {guarantee: 8}, typo: {allowedPriorities: [x]}}}")
    result = simulate("--json", "--nodes", "1", "--policy", "values.yaml")
    teams = json.loads(result.stdout)["clusters"][0]["schedulers"]["sublet"]["wait_by_team"]
    assert (teams["a"]["mean_minutes"], teams["b"]["mean_minutes"]) == (60, 0)
    assert "namespaces that are not teams: typo" in result.stderr


def test_team_names_stay_text_in_the_terminal_and_the_plot(simulate, tmp_path):
    rows = "".join(f"{team},1,0,5\n" for team in [*ODD_TEAMS, "\x1b[2Jwipe"])
    (tmp_path / "jobs.csv").write_text(HEADER + rows, encoding="utf-8")
    result = simulate("--by-team", "--plot", "plot.svg")
    labels = [each.text for each in ElementTree.parse(tmp_path / "plot.svg").iterfind(".//{*}text")]
    for team in (*ODD_TEAMS, "wipe"):
        assert team in result.stdout
        assert team in labels
    assert "\x1b" not in result.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--load heavy", "--load"),
        ("--load 0", "--load"),
        ("--load full --nodes 2", "either"),
        ("--schedulers slurm", "--schedulers"),
        ("--idle-after 30", "must be a duration"),
        ("--idle-after 0s", "longer than 0s"),
        ("--checkpointing 150%", "from 0% to 100%"),
        ("--cell 9m,1m", "--cell"),
        ("--plot plot.txt", ".png"),
        ("--plot missing/plot.png", "is not a folder"),
        ("--policy jobs.csv", "sublet: jobs.csv: policy: must be a mapping"),
        ("--nodes 1 --gpus-per-node 4", "jobs that do not fit the cluster"),
    ],
)
def test_a_bad_option_is_refused_before_any_replay(simulate, options, message):
    result = simulate(*options.split())
    assert result.exit_code != 0
    assert message in result.stderr
    assert "FIFO on" not in result.output


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,x,0,5", "row 2, column gpus: 'x' must be a number"),
        ("a,0,0,5", "no job asks for a GPU"),
        ("a,8000,0,1440000", "1,600 notebook users for 1,000 days are too many to model; give fewer --notebooks"),
    ],
)
def test_a_bad_trace_is_one_line(simulate, tmp_path, row, message):
    (tmp_path / "jobs.csv").write_text(HEADER + row)
    result = simulate()
    assert (result.exit_code, result.output) == (1, f"sublet: jobs.csv: {message}\n")


def test_only_the_plot_needs_matplotlib(simulate, monkeypatch):
    monkeypatch.delitem(sys.modules, "sublet.simulation.plot", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "`plot` extra" in simulate("--plot", "plot.png").stderr
    assert simulate().exit_code == 0


def test_results_do_not_depend_on_the_process():
    code = (
        "from tests.pure.simulation.test_invariants import *; "
        "print(replace(replay(SCHEDULERS['sublet'](random_scenario(1))), wall_seconds=0, cpu_seconds=0))"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
    assert b"preemptions=" in first
