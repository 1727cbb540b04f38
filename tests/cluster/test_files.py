"""Kept logs and files, copies, and the ways into a running job, for a user who is not an admin."""

import os
import random
import signal
import urllib.request

import pytest

from sublet.client import Client
from tests.objects import until_job

STUCK = """
import http.server, os, sys, threading, time
rank = os.environ["RANK"]
os.makedirs("out put", exist_ok=True)
open(f"out put/ré {rank}.txt", "w").write(rank)
open("same", "w").write(rank)
server = http.server.HTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("hello from", rank)
sys.stderr.write("\\r10%\\r50%")
def wait_for_ever(): time.sleep(1000)
wait_for_ever()
"""
FLOOD = "for n in range(250_000): print(n, 'x' * 100)\n"


def tree(folder):
    return {str(each.relative_to(folder)): each.is_file() and each.read_bytes() for each in folder.rglob("*")}


@pytest.mark.slow
def test_a_gang_on_two_nodes_can_be_looked_into_and_keeps_everything_through_a_restart_and_a_cancel(
    researcher, kubectl, tmp_path
):
    (tmp_path / "stuck.py").write_text(STUCK)
    researcher("run", tmp_path / "stuck.py", "--framework=plain", "--workers=2", "--gpus=2", "--name=stuck", "-d")
    with researcher.started("logs", "-f", "stuck") as follower:
        bars = (line for line in follower.stdout if line.endswith("50%\n"))
        assert sorted([next(bars), next(bars)]) == ["[rank 0] 50%\n", "[rank 1] 50%\n"]
        assert len(set(kubectl.status("gtj", "stuck")["nodes"])) == 2
        every_node = "--selector=kubernetes.io/hostname", "--pod-selector=sublet.dev/storage"
        assert "/sublet-output-" in kubectl("drain", *every_node, "--dry-run=client", "--delete-emptydir-data")
        assert "[rank 1] 50%" in researcher("logs", "stuck").stdout
        assert "It has printed nothing for" in researcher("why", "stuck").stdout
        assert researcher("stacks", "stuck").stdout.count("in wait_for_ever") == 2
        done = researcher(
            "exec", "stuck", "--worker=1", "-i", "--", "sh", "-c", "cat - same; exit 3", stdin="in ", code=3
        )
        assert done.stdout == "in 1"
        with researcher.started("port-forward", "stuck", ":8000", "--worker=1") as forward:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(f"http://{forward.stdout.readline().split()[2]}/same").read() == b"1"
        (tmp_path / "note").write_text("added")
        researcher("cp", tmp_path / "note", "job/stuck:")
        assert researcher("exec", "stuck", "--worker=1", "--", "cat", "note").stdout == "added"
        researcher("cp", "job/stuck:out put", tmp_path)
        assert tree(tmp_path / "out put") == {"ré 0.txt": b"0", "ré 1.txt": b"1"}

        kubectl("delete", "pod", "-l", "sublet.dev/worker=0", "--wait=false")
        until_job(kubectl, "stuck", attempt=2, phase="Running")
        next(line for line in follower.stdout if "attempt 2" in line)
        assert [next(bars), next(bars)]
        researcher("cancel", "stuck")
        assert follower.wait() == 1
    kubectl("delete", "pod", "-l", "sublet.dev/job=stuck")
    greetings = ["[rank 0] hello from 0", "[rank 1] hello from 1"]
    assert (
        sorted(line for line in researcher("logs", "stuck", "--attempt=1").stdout.splitlines() if "hello" in line)
        == greetings
    )
    assert researcher("logs", "stuck").stdout.count("hello") == 4
    names = {each["name"] for each in researcher.json("ls", "job/stuck:", "-R")["items"]}
    assert {"same", "workers/1/same", "note"} <= names
    kubectl.wait("the output server to go", lambda: not kubectl.items("pods"))


@pytest.mark.slow
def test_a_log_that_the_kubelet_has_rotated_is_whole(researcher, tmp_path):
    (tmp_path / "flood.py").write_text(FLOOD + "import time; time.sleep(25); print('end'); time.sleep(1000)")
    job = Client(kubeconfig=researcher.kubeconfig).submit(tmp_path / "flood.py", gpus=0)
    next(line for line in job.logs(follow=True) if line.text == "end")
    assert [line.text.split()[0] for line in job.logs()] == [*map(str, range(250_000)), "end"]


@pytest.mark.slow
def test_a_large_project_is_uploaded_once_for_a_sweep_and_outlives_the_job_that_it_came_with(
    researcher, kubectl, tmp_path
):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted")
    (package := tmp_path / "project/pkg").mkdir(parents=True)
    (package / "weights.bin").write_bytes(random.Random(0).randbytes(99_000_000))
    (package / "train.py").write_text(
        "import json, os, sys\n"
        "open('out', 'w').write(os.environ['TOKEN'])\n"
        "result = {'size': os.path.getsize('pkg/weights.bin'), 'args': sys.argv[1:]}\n"
        "json.dump(result, open(os.environ['SUBLET_RESULT_FILE'], 'w'))"
    )
    client = Client(kubeconfig=researcher.kubeconfig)
    jobs = client.sweep(package.parent, {"n": [1, 2]}, module="pkg.train", gpus=2, secret_env={"TOKEN": "t"})
    assert [job.result() for job in jobs] == [{"size": 99_000_000, "args": ["--n", n]} for n in "12"]
    again = jobs[0].rerun(args=["again"], spec={"suspend": True})
    client.delete(jobs)
    again.resume()
    assert again.result() == {"size": 99_000_000, "args": ["again"]}
    client.copy(f"job/{again.name}:out", tmp_path)
    assert (tmp_path / "out").read_text() == "t"
    again.delete()
    assert client.ls("sublet-output:/") == []


@pytest.mark.slow
def test_any_name_is_copied_both_ways_and_an_interrupted_copy_leaves_nothing(researcher, kubectl, tmp_path):
    (source := tmp_path / "source").mkdir()
    for name in ("-rf", "a b", "new\nline", "$(x)`y`", "é" * 120, os.fsdecode(b"\xff"), "c:d"):
        (source / name).write_bytes(os.fsencode(name))
    (source / "empty").mkdir()
    researcher("volume", "create", "data", "--size=1Gi")
    researcher("cp", source, "data:/a 'b'")
    researcher("cp", "data:/a 'b'", tmp_path / "back")
    assert tree(tmp_path / "back") == tree(source)
    assert "data:/absent: No such file" in researcher("cp", "data:/absent", tmp_path, code=1).stderr

    with (large := tmp_path / "large").open("wb") as file:
        file.truncate(20 * 2**30)

    def stop(done, total):
        if done > 50_000_000:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Client(kubeconfig=researcher.kubeconfig).copy(large, "data:/", progress=stop)
    with researcher.started("cp", large, "data:/") as copying:
        kubectl.wait(
            "the helper", lambda: [pod for pod in kubectl.items("pods") if pod["status"]["phase"] == "Running"]
        )
        copying.send_signal(signal.SIGTERM)
        copying.wait()
    assert kubectl.items("pods") == []
    assert (
        "[rank 0] [\"a 'b'\"]"
        in researcher(
            "run",
            "--image",
            kubectl.get("gpucluster", "sublet")["status"]["storageImage"],
            "--gpus=0",
            "--mount=data:/d",
            "--",
            "python",
            "-c",
            "import os; print(os.listdir('/d'))",
        ).stdout
    )
