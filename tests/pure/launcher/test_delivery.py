import ast
import json
import os
import sys

import pytest

from sublet.launcher import container, delivery

from .pods import DUMP_ENVIRONMENT, PYTHON, gang, mount_config_map

SECOND_OF_THREE = {"worker": 1, "workers": 3, "host_pattern": "worker-{}-1.job", "gpus_per_worker": 2}


def test_the_files_need_only_the_standard_library_of_python_3_9():
    imported = set()
    for source in delivery.files().values():
        for statement in ast.walk(ast.parse(source, feature_version=(3, 9))):
            if isinstance(statement, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom) and statement.level == 0:
                imported.add(statement.module.partition(".")[0])
    assert imported <= sys.stdlib_module_names


@pytest.mark.parametrize("python", ["python", "python3", "python3.12", "/opt/conda/bin/python"])
def test_a_python_command_needs_no_shell(python):
    wrapped = delivery.wrap([python, "train.py"])
    assert (wrapped[0], wrapped[-2:]) == (python, [python, "train.py"])


def test_kubernetes_expands_only_what_the_user_wrote():
    command = ["train", "--out=$(DIR)", "$$HOME"]
    wrapped = delivery.wrap(command)
    ours = " ".join([*wrapped[:-3], *delivery.environment(gang(), launched=True).values()])
    assert wrapped[-3:] == command
    assert "$(" not in ours
    assert "$$" not in ours


@pytest.mark.parametrize("wrapper", [[], ["env"]])
def test_arguments_arrive_untouched_from_a_fresh_config_map(node, wrapper):
    node.mount = node.directory / "config-map"
    mount_config_map(node.mount)
    arguments = ["two words", "", "$HOME", "'", "-c", "é"]
    worker = node.run([*wrapper, *node.script("print(json.dumps(sys.argv[1:]))"), *arguments])
    assert json.loads(worker.stdout) == arguments
    assert not list(node.mount.rglob("*.pyc"))


def test_the_users_environment_gains_only_what_training_needs(node):
    worker = node.run([*node.script("print(open('/proc/self/environ').read())")], framework="tensorflow")
    names = {entry.partition("=")[0] for entry in worker.stdout.decode().strip("\0\n").split("\0")}
    assert names - worker.environment.keys() - {"USER"} == {"TF_CONFIG", "PYTHONUNBUFFERED", "PYTHONPATH"}


def test_modules_on_the_users_path_do_not_shadow_the_launchers(node):
    for name in ("socket", "dataclasses", "shlex"):
        node.write(f"project/{name}.py", "raise SystemExit('the launcher imported a module of the user')")
    worker = node.run([PYTHON, "-c", "import sys; print(sys.path[:2])"], {"PYTHONPATH": "project"})
    assert ast.literal_eval(worker.stdout.decode()) == ["", str(node.directory / "project")]


def test_python_3_8_is_refused_by_name(node):
    # This wrapper runs boot.py, after the interpreter's two flags, as if the interpreter were older.
    pretend = "import runpy, sys; sys.hexversion, sys.version = 0x030814F0, '3.8.20 (default)'; "
    pretend += "runpy.run_path(sys.argv[3], run_name='__main__')"
    node.write("bin/python3.8", f'#!/bin/sh\nexec {PYTHON} -c "{pretend}" "$@"\n', executable=True)
    worker = node.run(["python3.8", "train.py"])
    assert worker.exit_code == worker.report["failure"]["exitCode"] == 127
    assert "needs Python 3.9 or later, and this image has 3.8.20" in worker.report["failure"]["output"]


def test_an_image_without_python_says_so(node):
    worker = node.run(["./train"], {"PATH": node.directory / "bin"})
    assert worker.exit_code == worker.report["failure"]["exitCode"] == 127
    assert "needs Python 3.9" in worker.report["failure"]["output"]
    assert "needs Python 3.9" in worker.stderr


@pytest.mark.parametrize(
    ("command", "exit_code", "advice"),
    [
        (["no-such-trainer"], 127, "was not found"),
        (["python train.py"], 127, "its own list item"),
        ([], 127, "no command"),
        (["./unmarked.py"], 126, "not executable"),
        (["./foreign.py"], 127, "#! line"),
    ],
)
def test_a_command_that_cannot_run_says_why(node, command, exit_code, advice):
    node.write("unmarked.py", "")
    node.write("foreign.py", "#!/no/such/python\n", executable=True)
    worker = node.run(command)
    assert worker.exit_code == exit_code
    assert advice in worker.report["failure"]["output"]


def test_a_plain_worker_gets_four_variables():
    assert delivery.environment(gang(framework="plain", **SECOND_OF_THREE), launched=False) == {
        "RANK": "1",
        "WORLD_SIZE": "3",
        "MASTER_ADDR": "worker-0-1.job",
        "MASTER_PORT": "29500",
    }


def test_a_pytorch_entrypoint_can_be_one_process_or_torchrun():
    variables = delivery.environment(gang(**SECOND_OF_THREE), launched=False)
    one_process = {"RANK": "1", "WORLD_SIZE": "3", "LOCAL_RANK": "0", "MASTER_ADDR": "worker-0-1.job"}
    torchrun = {"PET_NNODES": "3", "PET_NODE_RANK": "1", "PET_NPROC_PER_NODE": "2", "PET_SHUTDOWN_TIMEOUT": "300"}
    assert variables.items() >= (one_process | torchrun).items()


def test_a_tensorflow_entrypoint_gets_tf_config():
    variables = delivery.environment(gang(framework="tensorflow", **SECOND_OF_THREE), launched=False)
    assert json.loads(variables["TF_CONFIG"]) == {
        "cluster": {"worker": ["worker-0-1.job:2222", "worker-1-1.job:2222", "worker-2-1.job:2222"]},
        "task": {"type": "worker", "index": 1},
    }


def test_horovod_cannot_do_without_the_launcher():
    with pytest.raises(ValueError, match="needs a command"):
        delivery.environment(gang(framework="horovod"), launched=False)


def test_a_home_that_exists_is_kept(node):
    node.run(node.script(DUMP_ENVIRONMENT), {"HOME": "/home/read-only"})
    assert node.environments()[0]["HOME"] == "/home/read-only"


@pytest.mark.parametrize(
    ("writable", "started_with", "expected"),
    [
        ({"/tmp", "/dev/shm"}, {"HOME": "/"}, {"HOME": "/tmp", "USER": "uid1234567"}),
        ({"/dev/shm"}, {"HOME": "/"}, {"HOME": "/dev/shm", "TMPDIR": "/dev/shm", "USER": "uid1234567"}),
        (
            {"/dev/shm", "/data"},
            {"TMPDIR": "/data", "USER": "ada"},
            {"HOME": "/data", "TMPDIR": "/data", "USER": "ada"},
        ),
        (set(), {"HOME": "/", "LOGNAME": "ada"}, {"HOME": "/", "LOGNAME": "ada"}),
    ],
)
def test_a_nameless_user_on_a_read_only_root_gets_what_is_missing(monkeypatch, writable, started_with, expected):
    monkeypatch.setattr(os, "getuid", lambda: 1234567)
    monkeypatch.setattr(container, "_writable", writable.__contains__)
    monkeypatch.setattr(container, "_initial_environment", started_with.copy)
    site = os.path.join(os.path.dirname(container.__file__), "site")
    assert container.training_environment() == {"PYTHONUNBUFFERED": "1", "PYTHONPATH": site, **expected}
