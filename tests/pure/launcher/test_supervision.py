import os
import shlex
import signal
import time

import pytest

from .pods import PYTHON, eventually

# A trainer that starts saving when it is told to stop, and finishes only when the test lets it.
CHECKPOINTING = """
received = []
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda number, _: received.append(number))
mark(f"ready-{rank}", os.getpid())
while not received:
    time.sleep(0.01)
mark(f"saving-{rank}")
wait_for(f"finish-{rank}")
print("saved")
mark(f"saved-{rank}", received)
"""


def gone(pid):
    return not os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_rank_that_has_saved_does_not_cut_the_others_short(node, number):
    worker = node.start(node.script(CHECKPOINTING), gpus_per_worker=2)
    node.wait_for("ready-0", "ready-1")
    worker.signal(number)
    node.wait_for("saving-0", "saving-1")
    node.write("finish-0", "")
    eventually(lambda: gone(node.read("ready-0")))
    node.write("finish-1", "")
    assert worker.wait() == 0
    assert node.read("saved-1") == f"[{number:d}]"


def test_a_rank_that_exits_with_an_error_after_saving_does_not_signal_the_others_again(node):
    worker = node.start(node.script(CHECKPOINTING + "sys.exit(42)"), gpus_per_worker=2)
    node.wait_for("ready-0", "ready-1")
    worker.signal()
    node.write("finish-0", "")
    eventually(lambda: gone(node.read("ready-0")))
    node.write("finish-1", "")
    assert worker.wait() == 42
    assert node.read("saved-1") == "[15]"


@pytest.mark.parametrize(
    "wrapper",
    [
        ["sh", "-c", "{}; touch went-on"],
        ["sh", "-c", "{} | tee log"],
        ["bash", "-c", "trap 'echo trapped' TERM; sh -c '{}; true'; true"],
        [PYTHON, "-S", "-c", "import subprocess; subprocess.run('{}'.split())"],
    ],
    ids=["sequence", "pipe", "trap", "python"],
)
def test_a_trainer_behind_a_wrapper_is_told_once_and_finishes_saving(node, wrapper):
    trainer = shlex.join(node.script(CHECKPOINTING))
    worker = node.start([word.format(trainer) for word in wrapper])
    node.wait_for("ready-0")
    worker.signal()
    node.wait_for("saving-0")
    node.write("finish-0", "")
    worker.wait()
    assert node.read("saved-0") == "[15]"
    assert b"saved" in worker.stdout
    assert not node.has("went-on")


def test_a_trainers_own_children_are_left_to_it(node):
    script = "loader = subprocess.Popen(['sleep', '600'])" + CHECKPOINTING + "mark('loader', loader.poll())"
    worker = node.start(node.script(script))
    node.wait_for("ready-0")
    worker.signal()
    node.wait_for("saving-0")
    node.write("finish-0", "")
    assert worker.wait() == 0
    assert node.read("loader") == "None"


@pytest.mark.parametrize("shell", [False, True])
def test_other_signals_reach_every_rank_and_stop_nothing(node, shell):
    numbers = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    command = node.script("""
        for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda number, _: mark(f"got-{number}-{rank}"))
        mark(f"ready-{rank}")
        wait_for("finish")
    """)
    worker = node.start(["sh", "-c", f"{shlex.join(command)} && true"] if shell else command, gpus_per_worker=2)
    node.wait_for("ready-0", "ready-1")
    for number in numbers:
        worker.signal(number)
        node.wait_for(f"got-{number:d}-0", f"got-{number:d}-1")
    node.write("finish", "")
    assert worker.wait() == 0


def test_the_first_failure_stops_its_siblings_and_is_the_one_reported(node):
    before = time.time()
    command = node.script("""
        if rank == 1:
            wait_for("ready")
            raise RuntimeError("loss is NaN")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        mark("ready")
        wait_for("never")
    """)
    worker = node.run(command, gpus_per_worker=2)
    failure = worker.report["failure"]
    assert (worker.exit_code, failure["exitCode"], failure["rank"]) == (1, 1, 1)
    assert failure["output"].endswith("RuntimeError: loss is NaN")
    assert before <= failure["time"] <= time.time()


def test_a_sibling_that_ignores_sigterm_is_killed_after_the_grace_period(node):
    command = node.script("""
        if rank == 1:
            wait_for("ready")
            os.kill(os.getpid(), signal.SIGKILL)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        mark("ready", os.getpid())
        wait_for("never")
    """)
    worker = node.run(command, gpus_per_worker=2, grace_seconds=1)
    assert (worker.exit_code, worker.report["failure"]["rank"]) == (137, 1)
    assert gone(node.read("ready"))


def test_a_failure_is_on_record_before_the_siblings_have_stopped(node):
    worker = node.start(node.script("if rank: wait_for('ready-0'); sys.exit(3)" + CHECKPOINTING), gpus_per_worker=2)
    node.wait_for("saving-0")
    assert (worker.exit_code, worker.report["failure"]["exitCode"]) == (None, 3)


def test_a_rank_that_succeeds_early_leaves_the_others_running(node):
    command = node.script("""
        if rank == 0:
            mark("first", os.getpid())
        else:
            wait_for("first")
            while alive(open("first").read()):
                time.sleep(0.01)
            mark("second")
    """)
    worker = node.run(command, gpus_per_worker=2)
    assert (worker.exit_code, worker.report["failure"], node.has("second")) == (0, None, True)


def test_orphans_are_adopted_and_reaped(node):
    node.script("wait_for('orphaned'); mark('orphan', f'{os.getpid()} {os.getppid()}'); sys.exit(9)", "orphan.py")
    command = node.script("""
        subprocess.run(f"{sys.executable} -S orphan.py &", shell=True)
        mark("orphaned")
        wait_for("finish")
    """)
    worker = node.start(command)
    node.wait_for("orphan")
    orphan, parent = map(int, node.read("orphan").split())
    assert parent == worker.process.pid
    eventually(lambda: gone(orphan))
    node.write("finish", "")
    assert worker.wait() == 0


def test_a_process_left_in_the_background_does_not_hold_the_worker(node):
    worker = node.run(["sh", "-c", "sleep 600 & echo $! > background"])
    assert worker.exit_code == 0
    assert gone(node.read("background").strip())
