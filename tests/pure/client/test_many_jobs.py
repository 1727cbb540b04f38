"""Sweeps, Slurm's units, and the other options that shape a job before it is sent."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from sublet.api import names
from sublet.api.cluster import ClusterStatus, Pool
from sublet.cli import job_control
from sublet.cli.variables import variables
from sublet.client import BadInput, NotFound
from sublet.client._submit import sweep
from sublet.client._submit.manifest import build
from sublet.client._submit.pod_template import with_gpu_type
from sublet.client._submit.units import slurm_memory, time_limit


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("90", 5400),
        ("10:30", 630),
        ("2:00:00", 7200),
        ("1-12", 129600),
        ("1-0:30", 88200),
        ("1-00:00:01", 86401),
        ("2h", 7200),
        ("1.5h", 5400),
        ("1d2h", 93600),
        (timedelta(minutes=2), 120),
        ("0", None),
        ("UNLIMITED", None),
    ],
)
def test_a_time_is_read_as_slurm_reads_it(given, seconds):
    assert time_limit(given) == seconds


@pytest.mark.parametrize("given", ["", "soon", "-5", "1:2:3:4", "999999999d"])
def test_anything_else_is_no_time(given):
    with pytest.raises(BadInput, match=r"^time: "):
        time_limit(given)


def test_memory_is_read_as_slurm_reads_it():
    assert list(map(slurm_memory, ["4000", "16G", "16gb", "512m", "1T", "8Gi"])) == [
        "4000Mi",
        "16Gi",
        "16Gi",
        "512Mi",
        "1Ti",
        "8Gi",
    ]


def test_each_job_of_a_sweep_gets_its_values_and_folders_of_its_own():
    request = build(
        image="i", command=["run"], args=["--out=r/{seed}", '{"a": 1}'], name="grid", checkpoint="c:runs", keep="k:o"
    )
    request = request.swept({"lr": ["$(X)", "{seed}"], "seed": range(6)}, 2)
    jobs = sweep.expand(request.job, request.combinations)
    assert [job["metadata"]["name"] for job in jobs] == [f"grid-{index:02}" for index in range(12)]
    assert jobs[1]["spec"]["args"] == ["--out=r/1", '{"a": 1}', "--lr", "$$(X)"]
    assert jobs[11]["spec"]["args"][-1] == "{seed}"
    assert [jobs[3]["spec"][field]["subPath"] for field in ("checkpoint", "output")] == ["runs/grid-03", "o/grid-03"]
    assert jobs[3]["spec"]["concurrency"] == {"group": "grid", "max": 2}


@pytest.mark.parametrize(
    "parameters", [{}, {"lr": []}, {"lr": "0.1"}, {"l r": [1]}, {"a": range(10**9)}, {"a": range(40), "b": range(40)}]
)
def test_a_bad_sweep_is_refused(parameters):
    with pytest.raises(BadInput, match=r"^sweep: "):
        build(image="i").swept(parameters, None)


def test_a_script_in_a_subfolder_ships_with_the_project_that_it_imports(tmp_path, monkeypatch):
    files = {
        "tools/fit.py": "import near",
        "tools/near.py": "import lib.core",
        "src/lib/core.py": "",
        "tools/alone.py": "",
        "other.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    request = build("tools/fit.py")
    assert request.files == ("src/lib/core.py", "tools/fit.py", "tools/near.py")
    assert request.job["spec"]["command"] == ["python3", "tools/fit.py"]
    assert build("tools/alone.py").files == ("alone.py",)
    assert build(module="lib.core").job["spec"]["command"] == ["python3", "-m", "lib.core"]
    with pytest.raises(BadInput, match=r"has no lib/cor\.py"):
        build(module="lib.cor")


def test_a_word_of_a_gpu_type_is_enough_if_it_fits_one():
    types = "NVIDIA-A10", "NVIDIA-A100-40GB", "NVIDIA-A100-80GB"
    cluster = ClusterStatus(
        gpu_type_label="type", pools=[Pool(gpu_resource="g", gpus_per_node=1, gpu_type=each) for each in types]
    )
    assert with_gpu_type(None, "a10", cluster) == {"spec": {"nodeSelector": {"type": "NVIDIA-A10"}}}
    for wanted, problem in (("a100", "fits several types"), ("h100", "is not in this cluster")):
        with pytest.raises(BadInput, match=problem):
            with_gpu_type(None, wanted, cluster)


def test_an_env_file_is_read_as_people_save_it_and_never_quoted(tmp_path, capsys):
    (file := tmp_path / ".env").write_bytes(b'\xef\xbb\xbf# keys\r\nexport A="x y" # why\r\n\r\nB = $HOME\r\nC=1')
    assert variables(["C=2"], [str(file)]) == ({"C": "2"}, {"A": "x y", "B": "$HOME"})
    file.write_text("A=1\n\nhf_secret value\n")
    with pytest.raises(SystemExit):
        variables([], [str(file)])
    message = capsys.readouterr().err
    assert "line 3" in message
    assert "hf_secret" not in message


@pytest.mark.parametrize("choice", [{"names": ["grid"]}, {"every": True, "yes": True}])
def test_a_sweep_is_cancelled_from_its_last_job_so_that_none_starts_meanwhile(choice, monkeypatch, capsys):
    def job(name):
        raise NotFound(name)

    labels = {names.SWEEP_LABEL: "grid"}
    members = [SimpleNamespace(name=f"grid-{n}", labels=labels, ended=n == 0, cancel=list) for n in range(3)]
    monkeypatch.setattr(job_control, "connect", lambda *_: SimpleNamespace(job=job, jobs=lambda **_: members))
    job_control.cancel(**choice)
    assert capsys.readouterr().out == "job/grid-2 cancelled\njob/grid-1 cancelled\n"


def test_a_rerun_no_longer_needs_a_claim_whose_only_mount_it_replaces():
    earlier = build(image="i", mounts=["old:/data", "twice:/a", "twice:/b"]).job["spec"]
    volumes = build(None, earlier, mounts=["new:/data", "new:/a"]).job["spec"]["template"]["spec"]["volumes"]
    assert [each["persistentVolumeClaim"]["claimName"] for each in volumes] == ["twice", "new"]
