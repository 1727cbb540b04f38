"""The rules for torchrun, `accelerate launch` and `deepspeed`. test_real_launchers.py runs the programs themselves."""

import json
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.launcher.delivery import check_command

from .pods import DUMP_ENVIRONMENT, PRELUDE, PYTHON

ACCELERATE_IN_SHELL = (
    'accelerate launch --multi_gpu --num_processes 4 --num_machines 2 --machine_rank "$NODE_RANK" '
    '--main_process_ip "$MASTER_ADDR" --main_process_port "$MASTER_PORT" train.py'
)
DEEPSPEED_IN_SHELL = (
    'deepspeed --hostfile "$SUBLET_HOSTFILE" --no_ssh --node_rank "$NODE_RANK" '
    '--master_addr "$MASTER_ADDR" --master_port "$MASTER_PORT" train.py'
)
FOR_ONE_MACHINE = "distributed_type: MULTI_GPU\nnum_machines: 1\nnum_processes: 8\nmachine_rank: 0\ngpu_ids: all\n"
SECOND_OF_TWO = {"worker": 1, "workers": 2, "gpus_per_worker": 2}


def check(command, args=(), env=None, **changes):
    shape = {"framework": "pytorch", "workers": 2, "gpus_per_worker": 2, "processes": "PerGpu"} | changes
    check_command(command, args, [{"name": name, "value": value} for name, value in (env or {}).items()], **shape)


def written_directly(line):
    return shlex.split(line)


def behind_a_wrapper(line):
    return ["conda", "run", "-n", "deepspeed", *shlex.split(line)]


def in_a_shell(line):
    return ["bash", "-c", f"cd /src && {line} | tee log"]


@pytest.mark.parametrize("form", [written_directly, behind_a_wrapper, in_a_shell])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("torchrun --standalone train.py", "--standalone is given"),
        ("torchrun --stand train.py", "--standalone is given"),
        ("python -m torch.distributed.run --nnodes 1 train.py", "--nnodes is 1"),
        ("python3 -um torch.distributed.launch --nnodes=3 train.py", "--nnodes is 3"),
        ("torchrun --node-rank=0 train.py", "--node_rank is 0 in worker 1"),
        ("torchrun --master_addr localhost train.py", "--master_addr is localhost"),
        ("torchrun --master-addr 10.1.2.3 train.py", "--master_addr is 10.1.2.3"),
        ("torchrun --master-port 0 train.py", "--master_port is 0"),
        ("torchrun --rdzv-backend c10d train.py", "--rdzv_endpoint is not given"),
        ("torchrun --rdzv-backend c10d --rdzv-endpoint localhost:0 train.py", "--rdzv_endpoint is localhost"),
        ("torchrun --rdzv-backend c10d --nnodes 1:2 --rdzv-endpoint $MASTER_ADDR train.py", "--nnodes is 1:2"),
        ("torchrun --rdzv-backend c10d --rdzv-id $RANDOM --rdzv-endpoint $MASTER_ADDR train.py", "--rdzv_id is"),
        ("torchrun --nproc-per-node 8 train.py", "would start 8 in each worker, but the job asks for 2"),
        ("accelerate launch --num_machines 1 train.py", "--num_machines is 1"),
        ("accelerate launch --num_processes 3 --num_machines 2 train.py", "counts the processes of all machines"),
        ("accelerate launch --num_processes 4 --num_machines 2 --machine_rank 0 train.py", "is 0 in worker 1"),
        (ACCELERATE_IN_SHELL.replace("processes 4", "processes 16"), "would start 8 in each worker"),
        (ACCELERATE_IN_SHELL.replace('"$MASTER_PORT"', "0"), "--main_process_port is 0"),
        ("deepspeed --num_nodes 1 train.py", "--num_nodes is 1"),
        ("deepspeed --include localhost:0,1 train.py", "--include is localhost:0,1"),
        ("deepspeed -H hosts train.py", "--hostfile is given without --no_ssh"),
        (DEEPSPEED_IN_SHELL.replace("--no_ssh", "--no_ssh --num_gpus 1"), "would start 1 in each worker"),
    ],
)
def test_flags_that_would_split_the_gang_are_refused_with_the_cause_and_a_cure(form, line, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        check(form(line))
    assert any(cure in str(refusal.value) for cure in ("Leave out", "write: ", "Correct that number"))


@pytest.mark.parametrize(
    ("line", "cure"), [("accelerate launch train.py", ACCELERATE_IN_SHELL), ("deepspeed train.py", DEEPSPEED_IN_SHELL)]
)
def test_in_a_shell_the_cure_is_a_line_that_is_accepted(line, cure):
    check(written_directly(line))
    with pytest.raises(ValueError, match="In a shell") as refusal:
        check(in_a_shell(line))
    assert cure.replace("train.py", "SCRIPT") in str(refusal.value)
    check(in_a_shell(cure))


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        (written_directly("torchrun train.py --standalone --nnodes 1"), {}),
        (written_directly("torchrun --nnodes 2 --nproc-per-node gpu --master-port 1234 train.py"), {}),
        (written_directly("torchrun --nproc-per-node 1 train.py"), {"processes": "PerWorker"}),
        (written_directly("torchrun --nproc-per-node 8 train.py"), {"gpus_per_worker": 0}),
        (written_directly("torchrun --standalone --nproc-per-node 4 train.py"), {"workers": 1}),
        (written_directly("torchrun --rdzv-backend etcd --rdzv-endpoint etcd:2379 --rdzv-id 0 train.py"), {}),
        (written_directly("python train.py --deepspeed config.json --launcher torchrun"), {}),
        (written_directly("accelerate launch --config_file mounted.yaml train.py"), {}),
        (in_a_shell("torchrun --nnodes $N --node_rank $NODE_RANK --master_addr $(cat /shared/address) train.py"), {}),
        (in_a_shell("torchrun --rdzv-backend c10d --rdzv-endpoint ${MASTER_ADDR}:${MASTER_PORT} train.py"), {}),
        (in_a_shell("pip install deepspeed accelerate; accelerate env; deepspeed --help; python train.py"), {}),
        (in_a_shell("if [ $N = 1 ]; then torchrun --standalone train.py; else torchrun train.py; fi"), {}),
        (in_a_shell("torchrun train.py; [ $NODE_RANK = 0 ] && torchrun --standalone evaluate.py"), {}),
        (in_a_shell("torchrun --nnodes 2 --node-rank $RANK --master-addr $MASTER_ADDR t.py"), {"framework": "plain"}),
        (written_directly("deepspeed train.py"), {"framework": "plain", "workers": 1}),
    ],
    ids=str,
)
def test_a_command_that_keeps_the_gang_whole_is_accepted(command, changes):
    assert check(command, **changes) is None


@pytest.mark.parametrize("env", [{"PET_NNODES": "1"}, {"PET_STANDALONE": "1"}, {"MASTER_ADDR": "localhost"}])
def test_variables_cannot_split_the_gang_either(env):
    with pytest.raises(ValueError, match="PET_"):
        check(["torchrun", "train.py"], env=env)


@pytest.mark.parametrize("command", [[], ["torchrun"]])
def test_args_are_part_of_the_command(command):
    with pytest.raises(ValueError, match="--standalone"):
        check(command, ["torchrun", "--standalone", "train.py"][len(command) :])


@pytest.mark.parametrize("framework", ["plain", "tensorflow", "horovod"])
@pytest.mark.parametrize("line", ["torchrun train.py", "accelerate launch train.py", "deepspeed train.py"])
def test_under_another_framework_the_cure_is_pytorch(framework, line):
    with pytest.raises(ValueError, match="Set framework: pytorch"):
        check(written_directly(line), framework=framework)


WORDS = st.sampled_from(
    [
        *("torchrun", "accelerate", "launch", "deepspeed", "python", "-m", "sh", "-c", "env", "if", "fi", "[", "t.py"),
        *("--nnodes", "--num_processes", "--config_file", "--hostfile", "--no_ssh", "--master_addr", "--", "-", ""),
        *("0", "-1", "1:", "²", "9" * 5000, "$(", "$X", '"$@"', "'", "`", "\\", ";", "\n", "\0", "A=1", "--=", "#"),
    ]
)


@settings(deadline=None, max_examples=300, derandomize=True)
@given(words=st.lists(WORDS, max_size=8), framework=st.sampled_from(["pytorch", "plain", "horovod", "tensorflow"]))
def test_any_command_is_accepted_or_refused_in_a_few_lines(words, framework):
    for command, args in (words, []), ([], words), (["sh", "-c"], [" ".join(words)]):
        refusal = ""
        try:
            check(command, args, framework=framework)
        except ValueError as error:
            refusal = str(error)
        assert not refusal or (refusal.endswith(".") and len(refusal) < 1000)


def test_a_very_long_command_is_left_for_the_worker_to_refuse(node):
    command = ["torchrun", "--standalone", "train.py", "x" * 20_000]
    check(command)
    assert node.run(command, **SECOND_OF_TWO).report["invalid"]


@pytest.fixture
def launched(node):
    """Runs a worker with stand-ins that record how they were started, and returns each one's flags."""
    record = "mark(f'argv-{os.getpid()}', json.dumps(sys.argv[1:]))\n"
    for name in ("accelerate", "deepspeed", "torchrun"):
        node.write(f"bin/{name}", f"#!{PYTHON} -S\n{PRELUDE}{record}{DUMP_ENVIRONMENT}", executable=True)

    def launched(line, env=None, **changes):
        worker = node.run(shlex.split(line), env, **SECOND_OF_TWO | changes)
        assert worker.exit_code == 0, worker.stderr
        return [set(json.loads(file.read_text())) for file in node.directory.glob("argv-*")]

    return launched


@pytest.mark.parametrize("processes", ["PerGpu", "PerWorker"])
def test_accelerate_is_started_once_with_the_gangs_flags(launched, processes):
    (flags,) = launched("accelerate launch train.py", processes=processes)
    assert flags >= {"--multi_gpu", "--num_machines=2", "--machine_rank=1", "--num_processes=4"}
    assert flags >= {"--main_process_ip=127.0.0.1", "--main_process_port=29500"}


@pytest.mark.parametrize(
    "text",
    [
        FOR_ONE_MACHINE,
        "\ufeff# num_machines: 2\r\n" + FOR_ONE_MACHINE.replace("\n", "\r\n").replace("MULTI_GPU", "'FSDP'"),
        json.dumps({"distributed_type": "MULTI_GPU", "num_machines": 2, "num_processes": 2}),
    ],
)
def test_the_gangs_flags_override_accelerates_configuration(node, launched, text):
    node.write("config.yaml", text)
    (flags,) = launched("accelerate launch --config_file config.yaml train.py")
    assert flags >= {"--num_machines=2", "--machine_rank=1", "--num_processes=4"}
    assert "--multi_gpu" not in flags  # It would replace the file's distributed_type.


def test_a_default_configuration_for_one_process_is_run_for_each_gpu(node, launched):
    node.write(".cache/huggingface/accelerate/default_config.yaml", "distributed_type: 'NO'\ngpu_ids: '0'\n")
    assert ["--gpu_ids=all" in flags for flags in launched("accelerate launch train.py")] == [True, True]
    assert [each["RANK"] for each in node.environments("RANK")] == ["2", "3"]


@pytest.mark.parametrize("line", ["accelerate launch train.py", "python train.py"])
@pytest.mark.parametrize("has_driver", [False, True])
def test_accelerate_is_sent_to_the_cpu_only_if_there_is_no_gpu(node, launched, driver, line, has_driver):
    node.script(f"if False: import accelerate\n{DUMP_ENVIRONMENT}")
    launched(line, driver if has_driver else {})
    assert {each.get("ACCELERATE_USE_CPU") for each in node.environments()} == {None if has_driver else "true"}


def test_accelerate_in_a_shell_cannot_be_left_to_count_gpus_that_it_will_not_find(node):
    node.write("bin/accelerate", f"#!{PYTHON} -S\n{PRELUDE}wait_for('never')", executable=True)
    worker = node.run(["sh", "-c", ACCELERATE_IN_SHELL.replace("--multi_gpu", "")], **SECOND_OF_TWO)
    assert "--multi_gpu is not given" in worker.report["failure"]["output"]


def test_deepspeed_gets_a_hostfile_for_the_gang(node):
    node.write("bin/deepspeed", '#!/bin/sh\necho "$@"; cat "$SUBLET_HOSTFILE"\n', executable=True)
    arguments, *hosts = node.run(["deepspeed", "train.py"], **SECOND_OF_TWO).stdout.decode().splitlines()
    assert arguments.endswith("--no_ssh --node_rank=1 --master_addr=127.0.0.1 --master_port=29500 train.py")
    assert hosts == ["worker-0 slots=2", "worker-1 slots=2"]


@pytest.mark.parametrize("command", [["./train.sh"], ["bash", "train.sh"], ["sh", "-c", ". ./train.sh"]])
def test_a_script_is_refused_before_it_runs(node, command):
    node.write("train.sh", "#!/bin/sh\ntouch ran\ntorchrun \\\n  --standalone train.py\n", executable=True)
    worker = node.run(command, **SECOND_OF_TWO)
    assert (worker.exit_code, worker.report["invalid"], node.has("ran")) == (2, True, False)
    assert "Leave out --standalone" in worker.report["failure"]["output"]


def test_a_kubernetes_variable_that_was_not_expanded_is_refused(node):
    worker = node.run(["torchrun", "--master_addr=$(MASTER_ADDR)", "train.py"], **SECOND_OF_TWO)
    assert "--master_addr is $(MASTER_ADDR)" in worker.report["failure"]["output"]


@pytest.mark.parametrize(
    ("script", "processes", "cause"),
    [
        ("N=1; torchrun --nnodes $N train.py", "PerGpu", "--nnodes is 1"),
        ("accelerate launch --config_file config.yaml train.py", "PerGpu", "num_machines is 1 in Accelerate's config"),
        ("echo --standalone train.py | xargs torchrun", "PerWorker", "--standalone is given"),
        ("echo train.py | xargs torchrun", "PerGpu", "Set processes: PerWorker"),
        ("CROSS_SIZE=1 python -S library.py", "PerWorker", "used deepspeed to train on 1 of the job's 2 workers"),
    ],
)
def test_what_only_the_running_command_shows_is_stopped_when_it_starts(node, script, processes, cause):
    for name in ("bin/accelerate", "bin/torchrun", "library.py"):
        node.write(name, f"#!{PYTHON} -S\n{PRELUDE}wait_for('never')", executable=True)
    node.write("config.yaml", FOR_ONE_MACHINE)
    worker = node.run(["sh", "-c", script], processes=processes, **SECOND_OF_TWO)
    assert (worker.exit_code, worker.report["invalid"]) == (2, True)
    assert cause in worker.report["failure"]["output"]
