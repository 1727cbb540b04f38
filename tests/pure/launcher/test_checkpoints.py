import pytest

from .pods import eventually, free_port

WRITE = """
def write(name):
    path = os.path.join(os.environ["SUBLET_CHECKPOINT_DIR"], name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write("weights")
"""


@pytest.fixture
def start(node):
    (folder := node.directory / "checkpoint").mkdir()
    (folder / "from-an-earlier-gang.pt").write_text("weights")
    env = {"SUBLET_CHECKPOINT_DIR": folder, "SUBLET_REPORT_PORT": free_port()}
    return lambda script: node.start(node.script(WRITE + script), env)


def test_a_new_checkpoint_is_reported_while_the_worker_runs(node, start):
    worker = start("write('step-10/model.pt'); wait_for('finish')")
    seen = eventually(lambda: worker.served_report().get("checkpoint"))
    assert (seen["number"], seen["onStop"]) == (1, False)
    node.write("finish", "")
    assert (worker.wait(), worker.report["checkpoint"]["number"]) == (0, 1)


def test_old_files_logs_and_unfinished_files_are_not_checkpoints(start):
    names = "train.log", "events.out.tfevents.1.host", "logs/rank0.txt", "metrics.csv", "model.pt.partial"
    worker = start(f"list(map(write, {names}))")
    assert (worker.wait(), worker.report.get("checkpoint")) == (0, None)


def test_one_that_is_written_on_sigterm_is_in_the_last_report(node, start):
    worker = start("signal.signal(signal.SIGTERM, lambda *_: sys.exit(write('model.pt'))); mark('up'); wait_for('no')")
    node.wait_for("up")
    worker.signal()
    worker.wait()
    assert worker.report["checkpoint"]["onStop"]
