"""`sublet run`, `logs` and `doctor` with real workers."""

import json
import os
import zipfile
from dataclasses import replace

import pytest

from dev.paths import BIN
from tests.cluster import packaging
from tests.objects import claim, job, until_job

ALL_REDUCE = """
import json, os, sys, torch, torch.distributed as dist
import helper
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
print(helper.GREETING, int(total), sys.argv[1:], os.environ["TOKEN"], os.environ["OWN"])
open(f"/out/{dist.get_rank()}", "w").close()
open("scratch", "w").close()
dist.barrier()
if dist.get_rank() == 0:
    json.dump({"written": sorted(os.listdir("/out"))}, open(os.environ["SUBLET_RESULT_FILE"], "w"))
dist.destroy_process_group()
"""


def test_a_script_trains_on_four_ranks_with_its_module_volume_secret_and_arguments(sublet, kubectl, tmp_path):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted")
    kubectl.apply(claim("out"))
    kubectl("create", "secret", "generic", "keys", "--from-literal=TOKEN=t0")
    (tmp_path / "train.py").write_text(ALL_REDUCE)
    (tmp_path / "helper.py").write_text("GREETING = 'sum'")
    flags = "--framework pytorch --workers 2 --gpus 2 --mount out:/out --secret keys -e OWN --name train"
    sublet = replace(sublet, env={"OWN": "$(HOME)"})
    done = sublet("run", "train.py", *flags.split(), "--", "$(HOME) $$", cwd=tmp_path)
    expected = [f"[rank {rank}] sum 10 ['$(HOME) $$'] t0 $(HOME)" for rank in range(4)]
    assert sorted(line for line in done.stdout.splitlines() if " sum " in line) == expected
    assert json.loads(done.stdout.splitlines()[-1]) == {"written": ["0", "1", "2", "3"]}
    assert "warning: " in done.stderr  # The GPUs are simulated, so the command warns that PyTorch sees none.
    assert (
        sorted(line for line in sublet("logs", "train", "--worker=1").stdout.splitlines() if " sum " in line)
        == expected[2:]
    )


def test_a_folder_gets_its_requirements_and_its_exit_code_is_the_commands(sublet, tmp_path):
    with zipfile.ZipFile(tmp_path / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "ANSWER = 42")
        # pip has no network here, so it must see that the image has NumPy.
        wheel.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\nRequires-Dist: numpy"
        )
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    (needs := tmp_path / "requirements.txt").write_text("--no-index\n./tiny-1.0-py3-none-any.whl\n")
    (tmp_path / "main.py").write_text("import tiny, torch; print('got', tiny.ANSWER); raise SystemExit(tiny.ANSWER)")
    done = sublet("run", tmp_path, "--framework=pytorch", "--gpus=0", "-r", needs, code=42)
    assert "[worker 0] Successfully installed tiny-1.0" in done.stdout
    assert "[rank 0] got 42" in done.stdout
    assert "failed with exit code 42" in done.stderr

    needs.write_text("--no-index\nabsent\n")
    assert "No matching distribution found for absent" in sublet("run", tmp_path, "-r", needs, code=1).stdout


def test_logs_follow_every_worker_across_a_restart(sublet, kubectl):
    # Each worker waits until the other has printed. The first attempt then fails, and the second succeeds.
    script = (
        'touch /checkpoint/$HOSTNAME; echo "hello from $RANK"; attempt=${HOSTNAME##*-}; '
        "until [ -e /checkpoint/worker-$((1 - RANK))-$attempt ]; do sleep 0.2; done; seq 1000; [ $attempt = 2 ]"
    )
    kubectl.apply(claim("state"), job(script=script, workers=2, checkpoint={"claimName": "state"}, suspend=True))
    with sublet.started("logs", "-f", "train") as following:
        assert "Suspended" in following.stderr.readline()
        sublet("resume", "train")
        output, news = following.communicate()
    first, second = (part.splitlines() for part in output.split("--- attempt 2 ---\n"))
    for rank in (0, 1):
        assert f"[rank {rank}] hello from {rank}" in first
        own = [line.removeprefix(f"[rank {rank}] ") for line in second if line.startswith(f"[rank {rank}]")]
        assert own == [f"hello from {rank}", *map(str, range(1, 1001))]
    assert "failed with exit code 1" in news
    until_job(kubectl, phase="Succeeded")
    assert sublet("logs", "train", "--tail=1").stdout.endswith("] 1000\n")


def test_the_doctor_finds_no_fault_on_a_new_cluster_also_as_a_kubectl_plugin(sublet):
    plugin = replace(sublet, program=BIN / "kubectl", namespace=None, env={"PATH": f"{BIN}:{os.environ['PATH']}"})
    verdicts = {each["check"]: each["verdict"] for each in plugin.json("sublet", "doctor")["findings"]}
    assert verdicts.pop("Prometheus") == "warning"
    assert set(verdicts.values()) == {"ok"}


@pytest.mark.slow
def test_the_doctor_hears_from_the_operator_that_prometheus_is_out_of_reach(sublet, system):
    def configure(config):
        system("patch", "configmap", "sublet", "--patch", json.dumps({"data": {"config.yaml": config}}))
        system("delete", "pods", "--selector=app.kubernetes.io/name=sublet")
        system("wait", "--for=condition=Ready", "pods", "--selector=app.kubernetes.io/name=sublet", "--timeout=3m")

    before = system.get("configmap", "sublet")["data"]["config.yaml"]
    try:
        configure("prometheus: {url: 'http://127.0.0.1:9'}")  # This is the loopback address of the operator's own pod.
        says = "fault    Prometheus: Prometheus cannot be reached"
        system.wait("the fault", lambda: says in sublet("doctor", code=None).stdout, 60)
    finally:
        configure(before)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_clean_install_runs_a_job(sublet, request, origin, tmp_path):
    requirement = (
        request.getfixturevalue("wheel") if origin == "wheel" else f"git+file://{request.getfixturevalue('repository')}"
    )
    installed = replace(sublet, program=packaging.install(requirement, tmp_path / "env") / "kubectl-sublet")
    (tmp_path / "hello.py").write_text("print('hello')")
    assert installed("run", "hello.py", cwd=tmp_path).stdout == "[rank 0] hello\n"
    assert list((tmp_path / "env").glob("lib/*/site-packages/sublet/dashboard/static/page.js"))
