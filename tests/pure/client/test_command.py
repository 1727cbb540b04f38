"""Tests of what the command does before it reaches a cluster."""

import json
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from sublet.api.workloads import WORKLOADS
from tests.command import Sublet

sublet = Sublet()


def config_for(tmp_path, server, **user):
    config = {
        "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": user}],
    }
    (file := tmp_path / "config").write_text(json.dumps(config))
    return Sublet(file)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("command", ["jobs", "notebooks", "top", "usage", "doctor", "dashboard", "why x", "lend x"])
def test_a_cluster_that_does_not_answer_is_one_line(tmp_path, closed_port, command):
    error = config_for(tmp_path, closed_port)(*command.split(), code=3).stderr
    assert error == f"sublet: cannot reach the cluster at {closed_port}: Connection refused\n"


def test_mistakes_in_the_kubeconfig_are_named_and_quote_no_secret(tmp_path, closed_port):
    assert "set KUBECONFIG" in sublet("jobs", code=3).stderr
    assert "does not exist" in sublet("jobs", "--kubeconfig", tmp_path / "absent", code=2).stderr
    assert "choose with --context from: here" in config_for(tmp_path, closed_port)("--context=x", "jobs", code=2).stderr
    plugin = {"apiVersion": "v1", "command": "no-such-login", "installHint": "Install it first."}
    assert "not installed. Install it first." in config_for(tmp_path, closed_port, exec=plugin)("jobs", code=3).stderr
    assert "cannot be used" in config_for(tmp_path, closed_port, tokenFile="absent")("jobs", code=3).stderr
    (broken := tmp_path / "broken").write_text("users:\n- token: hunter2: [\n")
    said = Sublet(broken)("jobs", code=3).stderr
    assert said.startswith(f"sublet: {broken}:2 is not a valid kubeconfig: not valid YAML")
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("run", "nothing to run"),
        ("run absent.py", "no such script"),
        ("run --workload gpu-check --epochs 3", "after --"),
        ("run --workload gpu-check --env NOT_SET_HERE", "NAME=VALUE"),
        ("keep lab --for 2", "such as 2h"),
        ("usage --month May", "such as 2030-01"),
        ("jobs -o xml", "xml"),
        ("validate absent.yaml", "cannot read absent.yaml"),
    ],
)
def test_bad_input_exits_with_2(words, says):
    assert says in sublet(*words.split(), code=2).stderr


def test_a_dry_run_needs_no_cluster_and_is_valid(tmp_path):
    (script := tmp_path / "train.py").write_text("")
    printed = sublet("-n", "team", "run", script, "--framework=pytorch", "--workers=2", "--dry-run", "--", "-n", "on")
    code, job = yaml.safe_load_all(printed.stdout)
    assert (code["kind"], code["metadata"]["namespace"], job["spec"]["args"]) == ("ConfigMap", "team", ["-n", "on"])
    assert "1 object checked, 0 problems" in sublet("validate", "-", stdin=printed.stdout).stderr
    own = json.loads(sublet("run", "--image=a", "--dry-run", "-ojson", "--", "python", "-m", "b").stdout)
    assert own["spec"]["command"] == ["python", "-m", "b"]


def test_workloads_are_listed():
    assert [row[0] for row in sublet.rows("workloads")] == ["NAME", *WORKLOADS]
    assert [each["name"] for each in sublet.json("workloads")["items"]] == list(WORKLOADS)


def test_shells_and_kubectl_get_completions(tmp_path, closed_port):
    plugin = replace(config_for(tmp_path, closed_port), program=sublet.program.with_name("kubectl_complete-sublet"))
    assert plugin("su").stdout.split() == ["suspend"]
    assert plugin("run", "--workload", "gpu").stdout.split() == ["gpu-check"]
    assert plugin("jobs", "--context", "").stdout.split() == ["here"]
    assert plugin("logs", "").stdout.split() == []
    assert "complete " in Sublet(env={"_SUBLET_COMPLETE": "source_bash"})().stdout


@pytest.mark.parametrize(
    ("module", "lighter"),
    [("sublet.cli", {"pydantic", "urllib3", "rich"}), ("sublet.client", set()), ("sublet.views.explain", set())],
)
def test_starting_imports_nothing_heavy(module, lighter):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = set(
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    )
    assert not loaded & ({"kubernetes", "kopf", "aiohttp", "asyncio", "celpy", "sublet.planner"} | lighter)
